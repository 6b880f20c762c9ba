#include "transformer/routing.hpp"

#include <algorithm>

#include "core/counts.hpp"

namespace plumbline::inline transformer {

Routing plan_routing(std::span<const int32_t> counts, const ExpertRank& rank) {
  const int64_t stride = std::ssize(counts) / (rank.ep * rank.etp);
  const int64_t own_experts = (stride - 1) / rank.ep;
  const int64_t first_expert = rank.ep_rank * own_experts;
  // The rows that the rank at (part, sender) routes to `experts` experts, starting at `first`.
  const auto rows_for = [&](int64_t part, int64_t sender, int64_t first, int64_t experts) -> int64_t {
    const int32_t* starts = &counts[(part * rank.ep + sender) * stride + first];
    return starts[experts] - starts[0];
  };

  Routing routing;
  std::vector<int64_t> arriving(rank.etp);
  for (int64_t peer = 0; peer < rank.ep; ++peer) {
    routing.sent_rows.push_back(rows_for(rank.etp_rank, rank.ep_rank, peer * own_experts, own_experts));
    routing.received_rows.push_back(rows_for(rank.etp_rank, peer, first_expert, own_experts));
    for (int64_t part = 0; part < rank.etp; ++part) {
      arriving[part] += rows_for(part, peer, first_expert, own_experts);
    }
  }
  // Padding to a few sizes lets buffers and prepared kernels be reused.
  constexpr int64_t sizes_up_to_even_load = 16;
  const int64_t multiple = rank.ep > 1 ? std::max<int64_t>(counts[stride - 1] / sizes_up_to_even_load, 1) : 1;
  routing.padded_rows = round_up(std::max<int64_t>(std::ranges::max(arriving), 1), multiple);

  routing.offsets.resize(own_experts + 1);
  for (int64_t expert = 0; expert < own_experts; ++expert) {
    int64_t rows = 0;
    for (int64_t sender = 0; sender < rank.etp * rank.ep; ++sender) {
      rows += rows_for(sender / rank.ep, sender % rank.ep, first_expert + expert, 1);
    }
    routing.offsets[expert + 1] = routing.offsets[expert] + static_cast<int32_t>(rows);
  }
  std::vector<int32_t> next_slots = routing.offsets;
  const auto place = [&](int64_t expert, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      routing.slots_by_expert.push_back(next_slots[expert]++);
    }
  };
  for (int64_t part = 0; part < rank.etp; ++part) {
    for (int64_t sender = 0; sender < rank.ep; ++sender) {
      for (int64_t expert = 0; expert < own_experts; ++expert) {
        place(expert, rows_for(part, sender, first_expert + expert, 1));
      }
    }
    place(own_experts, routing.padded_rows - arriving[part]);
  }
  routing.slots_by_rank.resize(routing.slots_by_expert.size());
  for (size_t row = 0; row < routing.slots_by_expert.size(); ++row) {
    routing.slots_by_rank[routing.slots_by_expert[row]] = static_cast<int32_t>(row);
  }
  return routing;
}

}  // namespace plumbline::inline transformer
