#pragma once

#include <vector>

#include "harness/case.hpp"

namespace plumbline::inline compute {

/// The dimension of a square GEMM that comes close to the device's peak in a few milliseconds.
int64_t usual_gemm_size(const DeviceInfo& device);

/// A copy inside the device's memory that is too large for its caches.
Case memory_probe(const DeviceInfo& device);

/// Copies from pinned host memory to a GPU, and back. A CPU has none.
std::vector<Case> host_copy_probes(const DeviceInfo& device);

/// Short measurements that give the roofline for these cases: a GEMM in each of their types, a copy at each
/// of their scales of memory traffic, and the `host_copy_probes`.
std::vector<Case> peak_probes(const std::vector<Case>& cases, const DeviceInfo& device);

/// The same case, with the device's caches flushed before each call and outside the timed region.
Case with_cold_cache(Case planned, const DeviceInfo& device);

}  // namespace plumbline::inline compute
