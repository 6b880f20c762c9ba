#pragma once

#include <optional>
#include <string>
#include <vector>

#include "metis/model/stage.hpp"

namespace plumbline {

/// The six terms of Metis's cost, under its names, in milliseconds.
struct MetisTerms {
  double execution = 0;
  double fb_sync = 0;
  double update = 0;
  double dp = 0;
  double pp = 0;
  double batch_generator = 0;

  double total() const { return execution + fb_sync + update + dp + pp + batch_generator; }
};

struct EstimatedMetisStage {
  std::vector<TypeRun> gpus;
  std::vector<ReplicaShare> shares;
  LayerSpan layers;
  /// Nothing for a stage beyond MetisPlan::stages_costed.
  std::optional<double> time_ms;
  /// By Metis's rule. Nothing if a profile that the rule reads is missing.
  std::optional<double> demand_mb;
  double capacity_mb = 0;
  /// On the GPU with the least room, from its own profile and with micro-batches in flight.
  double gpu_need_mb = 0;
  double gpu_memory_mb = 0;
};

struct EstimatedMetisPlan {
  MetisPlan plan;
  MetisTerms terms;
  std::vector<EstimatedMetisStage> stages;
  /// By Metis's rule.
  bool fits = true;
  /// What makes it no plan for this job, such as "layers_lost". The search emits none with a fault.
  std::vector<std::string> faults;
  /// Why it would not run as priced.
  std::vector<std::string> warnings;
};

/// Prices any plan that Metis can, malformed or not. Throws InputError for one that it cannot.
EstimatedMetisPlan estimate_metis_plan(const MetisProblem& problem, const MetisPlan& plan);

/// A plan of Metis's homogeneous variant.
struct UniformMetisPlan {
  int64_t dp = 1;
  int64_t pp = 1;
  int64_t tp = 1;
  int64_t micro_batch_size = 1;
};

/// `problem` comes from as_homogeneous.
EstimatedMetisPlan estimate_uniform_plan(const MetisProblem& problem, const UniformMetisPlan& uniform);

/// Every plan of that variant without a fault, cheapest first. As in Metis, memory rejects none.
std::vector<EstimatedMetisPlan> rank_uniform_plans(const MetisProblem& problem);

}  // namespace plumbline
