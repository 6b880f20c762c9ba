#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline clusterbench {

/// Measures the plan's cases several times, in changing order, and combines each case's rounds. Other tenants
/// slow a shared host for seconds at a time, which in one pass would hit only some layouts.
void measure_in_rounds(Session& session, const BenchmarkPlan& plan);

/// Gives a row whose samples are each rank's median in each round. Its time is the mean over rounds of the
/// slowest median, since a step adds up so many calls that slow periods count in proportion.
Measurement join_rounds(const Measurement& first, std::vector<Measurement> later);

}  // namespace plumbline::inline clusterbench
