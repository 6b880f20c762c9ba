#pragma once

#include <vector>

#include "acceptance/links/pair_test.hpp"

namespace plumbline {

/// Explains the links that stayed slow, or gave wrong data, by the fewest faults: first switches, then whole
/// rails, then nodes and their NICs, and what is left link by link. The test has been swept and retested.
std::vector<Finding> judge_links(const PairTest& test, const Standard& standard,
                                 const std::vector<RankRecord>& ranks);

}  // namespace plumbline
