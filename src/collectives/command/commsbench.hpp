#pragma once

#include "harness/benchmark.hpp"

namespace plumbline {

Benchmark commsbench();

}  // namespace plumbline
