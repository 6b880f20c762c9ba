#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "metis/model/search.hpp"
#include "metis/reader/plan_file.hpp"

namespace plumbline::inline metis {

struct MetisRequest {
  MetisProblem problem;
  bool homogeneous = false;
  /// If it is given, it is evaluated and nothing is searched.
  std::optional<GivenMetisPlan> plan;
  StageSearchLimits limits{.plan_count = 10};
  bool explain = false;
};

struct MetisAnswer {
  /// The problem as it was evaluated. In the homogeneous variant it has one GPU type.
  MetisProblem problem;
  bool homogeneous = false;
  bool searched = false;
  /// The homogeneous variant and a given plan have no branches.
  MetisSearchResult search;
  /// It is set only if there is no plan.
  std::string why_none;
  /// With `explain`, the alternatives to each stage of the best plan.
  std::optional<std::vector<std::vector<MetisAlternative>>> alternatives;
  /// These concern the inputs and the first plan.
  std::vector<std::string> warnings;
};

/// Throws InputError.
MetisAnswer answer_metis(const MetisRequest& request);

Report to_report(const MetisAnswer& answer);

/// Returns, for example, "V100, A100".
std::string node_sequence_text(const MetisProblem& problem, const std::vector<size_t>& node_sequence);
/// Returns, for example, "4 V100 + 4 A100".
std::string gpus_text(const MetisProblem& problem, const std::vector<TypeRun>& gpus);

/// The search as a tree: orders of the types, micro-batch counts, and the choices along the winner.
std::string metis_search_tree(const MetisAnswer& answer);

}  // namespace plumbline::inline metis
