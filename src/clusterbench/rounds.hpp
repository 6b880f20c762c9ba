#pragma once

#include "harness/benchmark.hpp"

namespace plumbline {

/// A shared host's speed drifts within seconds. Cases that are timed once, one after another, would each get
/// another moment's speed, and that would rank the layouts. So this goes through the plan's cases several times,
/// and keeps each one's middle round.
void measure_in_rounds(Session& session, const BenchmarkPlan& plan);

}  // namespace plumbline
