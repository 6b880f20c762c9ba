#pragma once

#include <string>
#include <vector>

#include "harness/benchmark.hpp"

namespace plumbline {

/// `transformerbench --plan`, and `--train`.
Benchmark training_command();

/// Whether the words have --plan or --train, or else options that only training has and none that only
/// `other` has.
bool asks_for_training(const std::vector<std::string>& words, const Command& other);

}  // namespace plumbline
