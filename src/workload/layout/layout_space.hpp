#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "workload/layout/layout.hpp"

namespace plumbline::inline workload {

/// What a cluster offers to the switches that an expert would set.
struct TuningOffer {
  /// The GPUs that NVLink joins in the job, or 1 if they have none.
  int64_t linked_devices = 1;
  /// The best dispatcher that runs on these GPUs.
  Dispatcher dispatcher = Dispatcher::all_to_all;
  int64_t node_devices = 1;
};

/// The layouts to choose among. A value that is given is held fixed.
struct LayoutSpace {
  int64_t devices = 1;
  std::optional<int64_t> tp;
  std::optional<int64_t> pp;
  std::optional<int64_t> micro_batch;
  /// Full recompute may leave its method and layer count open.
  std::optional<Recompute> recompute;
  /// By default, the search turns sequence parallelism on wherever the sequence divides.
  std::optional<bool> sequence_parallel;
  std::optional<Sharding> sharding;
  std::optional<int64_t> cp;
  std::optional<int64_t> ep;
  std::optional<int64_t> etp;
  /// At most one of these two may be set, and neither with a pattern.
  std::optional<int64_t> vpp;
  std::optional<int64_t> layers_per_chunk;
  std::optional<int64_t> interleave_group;
  /// A default split is searched, unless `keeps_even_split` is set.
  LayerSplit split;
  bool keeps_even_split = false;
  std::optional<ContextExchange> context_exchange;
  std::optional<bool> overlap_tensor_parallel;
  std::optional<bool> overlap_gradient_reduction;
  std::optional<bool> overlap_weight_gather;
  std::optional<bool> overlap_pipeline;
  /// The name of one of `schedules`.
  std::optional<std::string> schedule;

  std::optional<bool> overlap_expert_exchange;
  std::optional<bool> delay_weight_gradients;
  std::optional<bool> overlap_shared_expert;
  std::optional<Dispatcher> dispatcher;
  std::optional<GraphScopes> graphs;
  OffloadModules offloaded_modules;
  int64_t offloaded_layers = 0;
  /// With this, the switches that are left open are set as an expert would set them. Without it they keep the
  /// framework's defaults.
  std::optional<TuningOffer> offer;
  std::optional<int64_t> replicas;
};

/// Builds a layout from the given values and the defaults, without validating it. Throws InputError if
/// `layers_per_chunk` does not give a whole number of chunks.
UniformLayout fixed_layout(const Architecture& model, const LayoutSpace& space);

/// Sets `tuning` and the experts' overlaps to what the space gives, or else to off, and drops the idle ones.
/// The layout must have its degrees.
void set_given_switches(const Architecture& model, const LayoutSpace& space, UniformLayout& layout);

/// Turns off those switches that have nothing to act on, such as a dispatcher without expert parallelism, or
/// the CUDA graph of a part that the model lacks.
void drop_idle_switches(const Architecture& model, UniformLayout& layout);

/// The part of `find_shape_violation` that concerns the overlaps and `tuning`.
std::optional<std::string> find_switch_shape_violation(const Job& job, const UniformLayout& layout);

}  // namespace plumbline::inline workload
