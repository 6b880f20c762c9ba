#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline transformer {

Benchmark transformerbench();

}  // namespace plumbline::inline transformer
