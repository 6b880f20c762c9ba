#pragma once

#include "harness/benchmark.hpp"

namespace plumbline {

/// Has the plan bring its GPUs to their steady state under GEMMs of this type, and time its cases there,
/// within its time limit. The load also empties the cache before each sample.
void measure_at_sustained_clock(BenchmarkPlan& plan, DataType type, const DeviceInfo& device);

/// What such a run's GPUs reached. Neither gives anything for another run.
std::string sustained_clock_text(const Run& run);
void add_sustained_clocks(const Run& run, Json& document);

}  // namespace plumbline
