#pragma once

#include <bitset>
#include <cstdint>
#include <optional>

#include "workload/operations/kernel_facts.hpp"

namespace plumbline {

/// By position among a kernel's operands: those that a step finds in memory, and in no cache.
using ColdOperands = std::bitset<32>;

/// A cache does not replace strictly the oldest line, so it takes this many times its size to empty it.
constexpr int64_t cache_turnovers = 4;

/// The calls of a sample take the copies of their cold operands in turn, so that none finds its own in the
/// cache. Other work has to empty the cache between samples.
struct Rotation {
  ColdOperands operands;
  int64_t copies = 1;
  /// Of a sample, if a round of the copies is too little to empty the cache.
  std::optional<int64_t> most_calls;

  /// From one copy to the next; 0 for an operand that has only one.
  int64_t stride_bytes(const Operand& operand, size_t index) const;
  int64_t held_bytes(const Operand& operand, size_t index) const;
  int64_t held_bytes(const KernelFacts& kernel) const;
};

/// An operand that is larger than the cache is taken as cold too.
Rotation rotation_for(const KernelFacts& kernel, const ColdOperands& cold, int64_t cache_bytes);

}  // namespace plumbline
