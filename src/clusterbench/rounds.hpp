#pragma once

#include "harness/benchmark.hpp"

namespace plumbline {

/// Other tenants slow a shared host for seconds at a time. Of cases that are timed once, one after another,
/// some would be hit and some not, and that would rank the layouts. So this goes through the plan's cases
/// several times, in changing order, and joins each one's rounds.
void measure_in_rounds(Session& session, const BenchmarkPlan& plan);

/// One row with a sample for each round and rank: that rank's median in the round. Its headline time is the
/// mean of each round's slowest median, since a step sums so many calls that slow moments count by their
/// share.
Measurement join_rounds(const Measurement& first, std::vector<Measurement> later);

}  // namespace plumbline
