#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/layer_profiles.hpp"
#include "model/mixed/mixed_plan.hpp"
#include "model/timing/step_model.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline model {

/// The GPUs of one type, and the job as they run it: attention may be fused on some types only.
struct TypedCluster {
  Job job;
  Cluster cluster;
  /// Whether the user gave its network rate, which no link curve then replaces.
  bool has_given_network = false;
};

struct MixedSetting {
  std::vector<TypedCluster> types;
  LayoutSpace layouts;
  Framework framework;
  /// The runs that measured single operations.
  std::vector<Run> runs;
  /// If `profiled_model` is set, its measured layer times replace the sums of operations.
  LayerProfiles layer_profiles;
  std::optional<std::string> profiled_model;
};

/// Returns a single stage on `tp` x `dp` devices, with the setting's sharding and overlaps.
UniformLayout plain_layout(const MixedSetting& setting, int64_t tp, int64_t dp, int64_t samples);

/// Builds the search problem from the step-time and memory models. The setting must outlive it. Throws
/// InputError.
MixedProblem physical_problem(const MixedSetting& setting);

}  // namespace plumbline::inline model
