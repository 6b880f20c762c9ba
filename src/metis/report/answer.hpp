#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/cli/report.hpp"
#include "metis/model/search.hpp"

namespace plumbline {

struct MetisRequest {
  MetisProblem problem;
  bool homogeneous = false;
  /// The text of a plan to price instead of searching, and its name in errors.
  std::optional<std::string> plan_text;
  std::string plan_source;
  StageSearchLimits limits{.plan_count = 10};
  bool explain = false;
};

struct MetisAnswer {
  /// As it was priced, so of one type for the homogeneous variant.
  MetisProblem problem;
  bool homogeneous = false;
  bool searched = false;
  /// The homogeneous variant and a given plan have no branches.
  MetisSearchResult search;
  /// If there is no plan.
  std::string why_none;
  /// With `explain`, for each stage of the winner.
  std::optional<std::vector<std::vector<MetisAlternative>>> alternatives;
  /// About the inputs and the first plan.
  std::vector<std::string> warnings;
};

/// Throws InputError.
MetisAnswer answer_metis(const MetisRequest& request);

Report to_report(const MetisAnswer& answer);

/// "V100, A100".
std::string node_sequence_text(const MetisProblem& problem, const std::vector<size_t>& node_sequence);
/// "4 V100 + 4 A100".
std::string gpus_text(const MetisProblem& problem, const std::vector<TypeRun>& gpus);

/// The search as a tree: orders of the types, micro-batch counts, and the choices along the winner.
std::string metis_search_tree(const MetisAnswer& answer);

}  // namespace plumbline
