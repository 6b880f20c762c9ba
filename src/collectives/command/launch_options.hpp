#pragma once

#include <string>
#include <vector>

#include "core/cli/arguments.hpp"
#include "harness/launch/machine.hpp"

namespace plumbline {

/// Checks the options that describe the launch, and not the work: the back end, the device, and devices for
/// each rank. Returns warnings for those that have no effect. Throws as read_comms_request does.
std::vector<std::string> check_launch_options(const Arguments& arguments, const Machine& machine);

}  // namespace plumbline
