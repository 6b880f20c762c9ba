#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

#include "workload/block.hpp"

namespace plumbline {

/// By position among an operation's tensors: those that a step finds in memory, and in no cache.
using ColdOperands = std::bitset<32>;

struct ColdBlock {
  /// An entry for each operation.
  std::vector<ColdOperands> forward;
  std::vector<ColdOperands> backward;
};

/// For a step that does not fit the cache, so that nothing stays there from one pass through a block to the
/// next.
ColdBlock cold_operands(const Block& block, int64_t cache_bytes);

}  // namespace plumbline
