#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline compute {

Benchmark gemmbench();

}  // namespace plumbline::inline compute
