#include "transformer/routing.hpp"

#include <gmock/gmock.h>

#include <numeric>
#include <random>

namespace plumbline {
namespace {

TEST(Routing, SortsThePooledRowsByExpertWithThePaddingLast) {
  constexpr int64_t sent = 70;
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    ExpertRank rank{1 + trial % 3, 1 + trial % 2};
    rank.ep_rank = static_cast<int64_t>(random() % rank.ep);
    rank.etp_rank = static_cast<int64_t>(random() % rank.etp);
    const auto own_experts = static_cast<int64_t>(1 + random() % 3);
    const int64_t experts = own_experts * rank.ep;
    // The later experts may get nothing at all.
    const auto popular = static_cast<int64_t>(1 + random() % experts);
    std::vector<int32_t> counts;
    std::vector<std::vector<int64_t>> arriving(rank.etp);
    for (int64_t sender = 0; sender < rank.etp * rank.ep; ++sender) {
      std::vector<int64_t> choices(sent);
      std::ranges::generate(choices, [&] { return random() % popular; });
      std::ranges::sort(choices);
      for (int64_t expert = 0; expert <= experts; ++expert) {
        counts.push_back(static_cast<int32_t>(std::ranges::lower_bound(choices, expert) - choices.begin()));
      }
      for (const int64_t expert : choices) {
        if (expert / own_experts == rank.ep_rank) {
          arriving[sender / rank.ep].push_back(expert % own_experts);
        }
      }
    }

    const Routing routing = plan_routing(counts, rank);

    EXPECT_EQ(std::accumulate(routing.sent_rows.begin(), routing.sent_rows.end(), 0L), sent);
    EXPECT_EQ(std::accumulate(routing.received_rows.begin(), routing.received_rows.end(), 0L),
              std::ssize(arriving[rank.etp_rank]));
    std::vector<int64_t> pooled;
    for (std::vector<int64_t>& part : arriving) {
      ASSERT_LE(std::ssize(part), routing.padded_rows);
      part.resize(routing.padded_rows, own_experts);
      pooled.insert(pooled.end(), part.begin(), part.end());
    }
    ASSERT_EQ(routing.slots_by_expert.size(), pooled.size());
    for (size_t row = 0; row < pooled.size(); ++row) {
      const int32_t slot = routing.slots_by_expert[row];
      EXPECT_EQ(std::ranges::upper_bound(routing.offsets, slot) - routing.offsets.begin() - 1, pooled[row]);
      EXPECT_EQ(routing.slots_by_rank.at(slot), row);
    }
  }
}

}  // namespace
}  // namespace plumbline
