#pragma once

#include "harness/benchmark.hpp"

namespace plumbline::inline clusterbench {

/// Makes the plan bring its GPUs to their sustained clock with GEMMs of this type, and time its cases in that
/// state. The load also flushes the cache before each sample.
void measure_at_sustained_clock(BenchmarkPlan& plan, DataType type, const DeviceInfo& device);

/// These report the rates that the GPUs sustained. They add nothing for a run without that load.
std::string sustained_clock_text(const Run& run);
void add_sustained_clocks(const Run& run, Json& document);

}  // namespace plumbline::inline clusterbench
