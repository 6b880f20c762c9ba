#pragma once

#include <string>

#include "harness/case.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline {

/// One pass through a whole block, timed as one, without its collectives. `record` gives its names.
/// The block is described again when its turn comes, so that a long sweep need not hold them all.
Case block_case(std::function<Block()> describe_block, Pass pass, Measurement record);

}  // namespace plumbline
