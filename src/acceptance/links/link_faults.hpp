#pragma once

#include <vector>

#include "acceptance/links/pair_test.hpp"

namespace plumbline::inline acceptance {

/// Explains the links that stayed slow or corrupted data by the fewest faults: first switches, then rails,
/// then nodes and their NICs, and last single links. `test` must have been swept and retested.
std::vector<Finding> judge_links(const PairTest& test, const Standard& standard,
                                 const std::vector<RankRecord>& ranks);

}  // namespace plumbline::inline acceptance
