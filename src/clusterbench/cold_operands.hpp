#pragma once

#include <cstdint>
#include <vector>

#include "compute/rotation.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline {

struct ColdBlock {
  /// An entry for each operation.
  std::vector<ColdOperands> forward;
  std::vector<ColdOperands> backward;
};

/// For a step that does not fit the cache, so that nothing stays there from one pass through a block to the
/// next.
ColdBlock cold_operands(const Block& block, int64_t cache_bytes);

}  // namespace plumbline
