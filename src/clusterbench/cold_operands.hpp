#pragma once

#include <cstdint>
#include <vector>

#include "compute/rotation.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline::inline clusterbench {

struct ColdBlock {
  /// Each list has an entry for each operation.
  std::vector<ColdOperands> forward;
  std::vector<ColdOperands> backward;
};

/// Finds the operands that are in no cache, for a step that is too large for anything to stay cached from one
/// pass through a block to the next.
ColdBlock cold_operands(const Block& block, int64_t cache_bytes);

}  // namespace plumbline::inline clusterbench
