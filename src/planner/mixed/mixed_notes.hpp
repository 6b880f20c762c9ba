#pragma once

#include <string>
#include <vector>

#include "formats/cluster_file.hpp"
#include "model/mixed/device_costs.hpp"

namespace plumbline::inline planner {

/// Names every figure of a GPU or a link that was neither given nor measured, and the runs that conflict.
/// `groups` are what the user gave for the setting's types.
void note_assumed_hardware(const MixedSetting& setting, const std::vector<GpuGroup>& groups,
                           std::vector<std::string>& notes);

/// Groups with the same GPU are told apart by their position in the cluster file.
std::string type_name(const MixedSetting& setting, size_t type);

}  // namespace plumbline::inline planner
