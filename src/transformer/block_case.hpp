#pragma once

#include <string>

#include "harness/case.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline::inline transformer {

/// Times one pass through a whole block, without its collectives. `record` gives the row's names. The block
/// is described again when it is measured, so that a long sweep need not hold every block in memory.
Case block_case(std::function<Block()> describe_block, Pass pass, Measurement record);

}  // namespace plumbline::inline transformer
