#pragma once

#include <optional>
#include <vector>

#include "core/cli/options.hpp"
#include "model/memory/margin.hpp"

namespace plumbline::inline planner {

/// Returns --gpu-memory, --overhead and --margin, which say how much of a device's memory a job may use.
std::vector<Option> capacity_options();

struct CapacityOptions {
  std::optional<int64_t> device_memory_bytes;
  std::optional<int64_t> overhead_bytes;
  /// The margin for a layout that the user gave. It is zero unless an option sets it.
  Margin given_margin;
  /// The margin for the layouts that we recommend. It is the default one unless an option sets it.
  Margin advised_margin;
};

/// Throws InputError.
CapacityOptions read_capacity(const Arguments& arguments);

}  // namespace plumbline::inline planner
