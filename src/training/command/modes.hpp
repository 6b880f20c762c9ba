#pragma once

#include <string>
#include <vector>

#include "harness/benchmark.hpp"

namespace plumbline::inline training {

/// transformerbench times blocks or trains, each with its own options. It trains if the words have an option
/// that only training has, such as --plan. Options of both give a benchmark that refuses them.
Benchmark transformerbench_for(const std::vector<std::string>& words);

}  // namespace plumbline::inline training
