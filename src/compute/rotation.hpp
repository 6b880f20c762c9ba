#pragma once

#include <bitset>
#include <cstdint>
#include <optional>

#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline compute {

/// Marks, by position, the operands that a training step finds in memory and not in any cache.
using ColdOperands = std::bitset<32>;

/// A cache is not strict LRU, so flushing it takes this many times its size.
constexpr int64_t cache_flush_multiple = 4;

/// A sample's calls rotate through several copies of the cold operands, so that no call finds its own in the
/// cache. Other work has to flush the cache between samples.
struct Rotation {
  ColdOperands operands;
  int64_t copies = 1;
  /// Limits the calls of a sample, if one pass through the copies is too small to flush the cache.
  std::optional<int64_t> most_calls;

  /// The distance from one copy to the next, or 0 for an operand that has only one.
  int64_t stride_bytes(const Operand& operand, size_t index) const;
  int64_t held_bytes(const Operand& operand, size_t index) const;
  int64_t held_bytes(const KernelFacts& kernel) const;
};

/// An operand that is larger than the cache is taken as cold too.
Rotation rotation_for(const KernelFacts& kernel, const ColdOperands& cold, int64_t cache_bytes);

}  // namespace plumbline::inline compute
