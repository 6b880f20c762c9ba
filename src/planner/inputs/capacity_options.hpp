#pragma once

#include <optional>
#include <vector>

#include "core/cli/options.hpp"
#include "model/memory/margin.hpp"

namespace plumbline::inline planner {

/// --gpu-memory, --overhead and --margin, which say how much room a device has for a job.
std::vector<Option> capacity_options();

struct CapacityOptions {
  std::optional<int64_t> device_memory_bytes;
  std::optional<int64_t> overhead_bytes;
  /// For judging a layout that the user gave: only what was asked for.
  Margin given_margin;
  /// For the layouts that we recommend: the usual one, but for what was asked for.
  Margin advised_margin;
};

/// Throws InputError.
CapacityOptions read_capacity(const Arguments& arguments);

}  // namespace plumbline::inline planner
