#pragma once

#include <optional>

#include "core/cli/options.hpp"

namespace plumbline {

enum class DeviceChoice { automatic, cpu, gpu };

struct DeviceOptions {
  DeviceChoice choice = DeviceChoice::automatic;
  /// Of a CPU. They follow the binding unless they are given.
  std::optional<int64_t> threads;
  std::optional<int> gpu_index;
  bool uses_nccl = true;
  /// 0 is no limit.
  double timeout_seconds = 0;
};

Option device_option();

/// Also reads --backend and --cuda_device, where the command has them.
DeviceOptions read_device_options(const Arguments& arguments, double timeout_seconds);

}  // namespace plumbline
