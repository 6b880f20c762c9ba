#include "clusterbench/rounds.hpp"

#include <gmock/gmock.h>

namespace plumbline {
namespace {

using testing::ElementsAre;

/// Each rank's three samples lie around its median, with one far above.
Measurement round_of(const std::vector<double>& median_seconds) {
  Measurement row{.check = "finite", .time = {.samples = 3}, .stop_reason = "fixed_count"};
  for (const double seconds : median_seconds) {
    row.ranks.push_back(std::ssize(row.ranks));
    row.sample_seconds.insert(row.sample_seconds.end(), {100 * seconds, seconds / 2, seconds});
  }
  row.time.median_seconds = std::ranges::max(median_seconds);
  return row;
}

TEST(Rounds, TheEstimateIsTheMeanOfEachRoundsSlowestRank) {
  const Measurement joined = join_rounds(round_of({1, 2}), {round_of({3, 1}), round_of({2, 10})});
  EXPECT_THAT(joined.sample_seconds, ElementsAre(1, 3, 2, 2, 1, 10));
  EXPECT_EQ(joined.time.samples, 3);
  EXPECT_DOUBLE_EQ(joined.time.median_seconds, (2 + 3 + 10) / 3.0);
  EXPECT_EQ(joined.check, "finite");
}

TEST(Rounds, AFailedOrPartialRoundIsLeftOut) {
  Measurement failed = round_of({50, 50});
  failed.status = status::timed_out;
  const Measurement joined = join_rounds(round_of({1, 2}), {failed, round_of({70}), round_of({4, 1})});
  EXPECT_THAT(joined.sample_seconds, ElementsAre(1, 4, 2, 1));
  EXPECT_DOUBLE_EQ(joined.time.median_seconds, 3);
}

}  // namespace
}  // namespace plumbline
