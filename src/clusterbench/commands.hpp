#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline clusterbench {

/// `clusterbench accept` checks whether a cluster is healthy, and names the nodes to drain.
Benchmark accept_command();

/// `clusterbench profile` measures the operations that the planner needs for a model.
Benchmark profile_command();

}  // namespace plumbline::inline clusterbench
