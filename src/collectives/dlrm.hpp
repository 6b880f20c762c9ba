#pragma once

#include <string>
#include <vector>

#include "collectives/routes.hpp"
#include "harness/case.hpp"

namespace plumbline::inline collectives {

/// A recommendation model whose embedding tables are sharded over the ranks, and whose MLPs are replicated.
struct DlrmShape {
  int64_t tables = 1;
  int64_t embedding_width = 1;
  int64_t lookups_per_sample = 1;
  int64_t samples_per_rank = 1;
  /// The bottom MLP's widths, starting with its input.
  std::vector<int64_t> bottom_widths;
  /// The top MLP's widths after its input, which is the bottom MLP's output and the pairwise dot products.
  std::vector<int64_t> top_widths;
  /// The type of the embeddings and gradients. Offsets and indices are int64.
  DataType type = DataType::fp32;
};

struct DlrmPhase {
  std::string name;
  Traffic traffic;
};

/// The collectives of one training batch, in order.
std::vector<DlrmPhase> dlrm_phases(const DlrmShape& shape, int ranks);

/// Records a row for the whole batch and one for each phase. A size is what the busiest rank sends.
Case dlrm_case(const DlrmShape& shape, GroupPlacement group, const std::string& device);

}  // namespace plumbline::inline collectives
