#pragma once

#include <cstdint>
#include <vector>

#include "workload/operations/kernel_facts.hpp"

// Operands whose elements depend on each other. They are small, so the host makes them for every back end.

namespace plumbline {

constexpr bool is_arrangement(Content content) {
  return content == Content::permutation || content == Content::offsets;
}

/// Rows for each group, largest first, that add up to `rows`. The first is as near to `imbalance` times the
/// mean as it can be, and the others spread evenly about their own mean, as widely as that allows.
std::vector<int64_t> uneven_loads(int64_t groups, int64_t rows, double imbalance);

/// A scattered permutation, or the offsets of `uneven_loads` in a scattered order.
std::vector<int32_t> random_arrangement(const Operand& operand, uint64_t seed);

}  // namespace plumbline
