#pragma once

#include <functional>
#include <vector>

#include "workload/operations/kernel.hpp"

namespace plumbline {

/// Each product's rate in FLOP/s, or NaN if it cannot run.
using RateMeter = std::function<std::vector<double>(const std::vector<Gemm>&)>;

/// Climbs from `start`, trying all layouts and then each dimension in turn over a ladder of sizes, until a
/// round gains nothing. Returns the `count` fastest shapes that it met, best first; none if nothing ran.
std::vector<Gemm> search_fast_gemms(const Gemm& start, const RateMeter& rates_of, size_t count);

}  // namespace plumbline
