#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline collectives {

Benchmark commsbench();

}  // namespace plumbline::inline collectives
