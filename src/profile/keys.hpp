#pragma once

#include <cstdint>
#include <string>

#include "profile/records.hpp"
#include "workload/operations/collective.hpp"
#include "workload/operations/kernel_facts.hpp"

// The benchmarks store a time under these keys, and the planner looks it up under the same ones.

namespace plumbline {

/// Every sample starts on an idle device, after an untimed barrier.
constexpr const char* isolated_timing = "isolated";

/// The same, with the device's caches emptied first.
constexpr const char* cold_timing = "isolated_cold";

/// The same, with the caches, the buffers and a GPU's clock as in a training step. It is priced as isolated.
constexpr const char* in_step_timing = "in_step";

/// nccl-tests' way, and PARAM's with --z 0: calls follow each other, with one wait at the end.
constexpr const char* queued_timing = "queued";

/// Metrics that the tables show. The first is on the slowest rank: its median over the fastest rank's,
/// less 1.
constexpr const char* rank_spread_metric = "rank_spread_share";
/// A block's part of the time of all of its layer's blocks in that pass.
constexpr const char* layer_share_metric = "layer_time_share";

/// A measurement of this work with no time yet: its key, family, name and counts.
Measurement kernel_record(const KernelFacts& facts, const std::string& device, int64_t threads);
Measurement collective_record(const Collective& collective, const std::string& device, GroupPlacement group);

/// Whether the time is one that a plan may rest on.
bool is_usable(const Measurement& measurement);

}  // namespace plumbline
