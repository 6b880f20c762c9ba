#pragma once

#include "compute/rotation.hpp"
#include "harness/case.hpp"

namespace plumbline::inline compute {

/// Times one kernel on random operands, under the key that the planner looks up.
Case kernel_case(const Kernel& kernel, const DeviceInfo& device, const Rotation& rotation = {});

}  // namespace plumbline::inline compute
