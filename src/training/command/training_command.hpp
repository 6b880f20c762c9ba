#pragma once

#include "harness/benchmark.hpp"

namespace plumbline {

/// `transformerbench --plan`, and `--train`.
Benchmark training_command();

}  // namespace plumbline
