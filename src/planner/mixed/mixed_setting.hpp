#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/cluster_file.hpp"
#include "model/mixed/device_costs.hpp"
#include "planner/inputs/problem.hpp"

namespace plumbline::inline planner {

/// Makes it a request for these GPUs alone.
void aim_at_group(const GpuGroup& group, PlanRequest& request);

/// Moves the imported layer profiles out of `runs`.
LayerProfiles take_layer_profiles(std::vector<Run>& runs);

/// The profiled model with this name. Throws InputError if its layers or sequence are not the job's.
std::optional<std::string> profiled_model_named(const LayerProfiles& stored, const JobRequest& job);
/// That, or else the only one with the job's layers, width and sequence.
std::optional<std::string> profiled_model_like(const LayerProfiles& stored, const JobRequest& job);

struct ClusterRequest {
  /// Its runs have no layer profiles.
  PlanRequest plan;
  std::vector<GpuGroup> groups;
  LayerProfiles layer_profiles;
  std::optional<std::string> profiled_model;
};

/// Fills the blanks, with one job for all types. Throws InputError.
MixedSetting resolve_setting(ClusterRequest request, std::vector<std::string>& notes);

}  // namespace plumbline::inline planner
