#pragma once

#include <cstdint>
#include <vector>

#include "workload/operations/kernel_facts.hpp"

// Permutations and offsets cannot be filled element by element. They are small, so the host builds them.

namespace plumbline::inline backend {

constexpr bool is_arrangement(Content content) {
  return content == Content::permutation || content == Content::offsets;
}

/// Divides `rows` among the groups, largest first. The first gets as near to `imbalance` times the mean as
/// possible, and the others are spread evenly about their own mean.
std::vector<int64_t> uneven_loads(int64_t groups, int64_t rows, double imbalance);

/// A random permutation, or the offsets of `uneven_loads` in a random order.
std::vector<int32_t> random_arrangement(const Operand& operand, uint64_t seed);

}  // namespace plumbline::inline backend
