#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace plumbline::inline transformer {

/// A rank's position in the expert-parallel (EP) and expert-tensor-parallel (ETP) groups.
struct ExpertRank {
  int64_t ep = 1;
  int64_t etp = 1;
  int64_t ep_rank = 0;
  int64_t etp_rank = 0;
};

/// Where one micro-batch's rows go in one layer, as one rank sees it. No token is dropped.
struct Routing {
  /// The rows sent to, and received from, each EP rank.
  std::vector<int64_t> sent_rows;
  std::vector<int64_t> received_rows;
  /// The capacity for received rows. It is the same on all ETP ranks, which all-gather that many each.
  int64_t padded_rows = 0;
  /// The `Routed` tensors for the gathered rows. The padding sorts after the last expert.
  std::vector<int32_t> slots_by_expert;
  std::vector<int32_t> slots_by_rank;
  std::vector<int32_t> offsets;
};

/// `counts` is the tensor of Routed::counts.
Routing plan_routing(std::span<const int32_t> counts, const ExpertRank& rank);

}  // namespace plumbline::inline transformer
