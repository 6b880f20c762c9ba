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
  /// Its network was stated, and so no link curve replaces it.
  bool has_given_network = false;
};

struct MixedSetting {
  std::vector<TypedCluster> types;
  LayoutSpace layouts;
  Framework framework;
  /// Measurements of operations.
  std::vector<Run> runs;
  /// With `profiled_model`, its layers' times replace those of operations.
  LayerProfiles layer_profiles;
  std::optional<std::string> profiled_model;
};

/// One stage alone on `tp` x `dp` devices, with the setting's sharding and overlaps.
UniformLayout plain_layout(const MixedSetting& setting, int64_t tp, int64_t dp, int64_t samples);

/// The problem under the step-time and memory models. The setting must outlive it. Throws InputError.
MixedProblem physical_problem(const MixedSetting& setting);

}  // namespace plumbline::inline model
