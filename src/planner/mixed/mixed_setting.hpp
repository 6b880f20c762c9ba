#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/cluster_file.hpp"
#include "model/mixed/device_costs.hpp"
#include "planner/inputs/problem.hpp"

namespace plumbline::inline planner {

/// Restricts the request to this group's GPUs.
void aim_at_group(const GpuGroup& group, PlanRequest& request);

/// Moves the imported layer profiles out of `runs`.
LayerProfiles take_layer_profiles(std::vector<Run>& runs);

/// Finds the profiled model with the job's model name. Throws InputError if its layers or sequence differ
/// from the job's.
std::optional<std::string> profiled_model_named(const LayerProfiles& stored, const JobRequest& job);
/// Finds the profiled model by name, or else the only one with the job's layers, width and sequence.
std::optional<std::string> profiled_model_like(const LayerProfiles& stored, const JobRequest& job);

struct ClusterRequest {
  /// Its runs have no layer profiles.
  PlanRequest plan;
  std::vector<GpuGroup> groups;
  LayerProfiles layer_profiles;
  std::optional<std::string> profiled_model;
};

/// Applies the defaults, with one job for all GPU types. Throws InputError.
MixedSetting resolve_setting(ClusterRequest request, std::vector<std::string>& notes);

}  // namespace plumbline::inline planner
