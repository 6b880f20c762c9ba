#pragma once

#include <vector>

#include "harness/case.hpp"

namespace plumbline {

/// The side of a square product that comes close to the device's peak in a few milliseconds.
int64_t usual_gemm_size(const DeviceInfo& device);

/// A copy inside the device's memory that is too large for its caches.
Case memory_probe(const DeviceInfo& device);

/// Copies between page-locked host memory and a GPU, one each way. A CPU has none.
std::vector<Case> host_copy_probes(const DeviceInfo& device);

/// The short measurements that give the roofline for these cases: a product in each of their types, and a
/// copy at each of their scales of traffic. They include host_copy_probes.
std::vector<Case> peak_probes(const std::vector<Case>& cases, const DeviceInfo& device);

/// The same case, with the device's caches emptied before each call and outside the timed region.
Case with_cold_cache(Case planned, const DeviceInfo& device);

}  // namespace plumbline
