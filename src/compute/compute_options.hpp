#pragma once

#include <vector>

#include "harness/benchmark.hpp"

// The options and the measurement plan that gemmbench and transformerbench share.

namespace plumbline::inline compute {

void add_compute_options(std::vector<Option>& options);

/// Reads --dtype, whose default is bf16 on a GPU and fp32 on a CPU.
std::vector<DataType> read_precisions(const Arguments& arguments, const DeviceInfo& device);

/// A plan that measures the device's peaks and then these cases, as the shared options say.
/// `sizing_text` gives the results as EleutherAI's sizing scripts print them, for text files.
BenchmarkPlan compute_plan(std::vector<Case> cases, const Arguments& arguments, const Machine& machine,
                           std::function<std::string(const Run&)> sizing_text);

/// Records each row's slowest rank, and how far it is behind the fastest.
void note_rank_spreads(Run& run);

/// The short sampling rule for probes, which only give context to the results.
MeasureOptions brief_options();

}  // namespace plumbline::inline compute
