#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline training {

/// `transformerbench --plan`, and `--train`.
Benchmark training_command();

}  // namespace plumbline::inline training
