#pragma once

#include <string>
#include <vector>

#include "harness/case.hpp"
#include "workload/operations/pairing.hpp"

namespace plumbline {

/// Each is recorded as the time of one message, so that algbw is the test's bandwidth.
enum class LinkTest {
  ping,       ///< one send and its receive, each side timing itself
  ping_pong,  ///< there and back, halved
  one_way,    ///< a window of messages in flight, then a one-byte reply
  two_way,    ///< a window in each direction at once
};

constexpr bool is_windowed(LinkTest test) { return test == LinkTest::one_way || test == LinkTest::two_way; }

struct LinkTraffic {
  LinkTest test = LinkTest::ping_pong;
  Collective message;
  int64_t window = 1;
};

/// From rank 0 to rank 1 of each group of two.
Case link_case(const LinkTraffic& traffic, GroupPlacement group, const std::string& device);

/// Between these world ranks, all pairs at once, on groups of two in the order of `pairs`.
Case pairs_case(const LinkTraffic& traffic, const std::vector<RankPair>& pairs,
                const std::vector<RankRecord>& ranks);

/// One round of a matrix: a row for each pair, which the run's links point to. No rank is in two pairs.
Case round_case(const LinkTraffic& traffic, const std::vector<RankPair>& pairs, int64_t round,
                const std::vector<RankRecord>& ranks);

/// The one-way bandwidth of every directed pair, as rows that the run's links point to. A round's pairs run
/// at once, first in one direction and then in the other.
std::vector<Case> matrix_cases(const Collective& message, int64_t window,
                               const std::vector<RankRecord>& ranks);

}  // namespace plumbline
