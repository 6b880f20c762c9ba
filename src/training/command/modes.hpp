#pragma once

#include <string>
#include <vector>

#include "harness/benchmark.hpp"

namespace plumbline::inline training {

/// Chooses transformerbench's mode. It trains if the command line has a training-only option, such as --plan,
/// and otherwise times blocks. Options of both modes together are an error.
Benchmark transformerbench_for(const std::vector<std::string>& words);

}  // namespace plumbline::inline training
