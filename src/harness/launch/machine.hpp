#pragma once

#include <memory>
#include <vector>

#include "backend/host_group.hpp"
#include "harness/launch/device_options.hpp"
#include "profile/records.hpp"

namespace plumbline {

/// Each GPU's DeviceInfo::launch_seconds, among a run's metrics.
constexpr const char* launch_metric = "launch_seconds";

/// This rank's device, and what every rank knows of the others.
struct Machine {
  std::unique_ptr<Device> device;
  /// What cases are planned for, the same on every rank: rank 0's device, with the largest cache of any.
  DeviceInfo planned_device;
  std::vector<RankRecord> ranks;
  /// Whether any rank has more threads than CPUs, or shares its GPU.
  bool oversubscribed = false;
  /// What a case may allocate on the rank that has the least.
  int64_t usable_memory_bytes = 0;
  /// The same for a training step, whose need is counted with a margin of its own.
  int64_t trainable_memory_bytes = 0;
  /// Of each rank, on its own host.
  std::vector<int64_t> process_ids;
  /// Of each rank, as in DeviceInfo.
  std::vector<double> launch_seconds;
};

/// Every rank calls it together. Either all of them get a GPU or none does.
Machine open_machine(HostGroup& world, const DeviceOptions& options);

}  // namespace plumbline
