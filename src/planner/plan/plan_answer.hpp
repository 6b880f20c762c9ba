#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "model/search/shrink.hpp"
#include "planner/mixed/mixed.hpp"
#include "planner/plan/plan.hpp"

namespace plumbline::inline planner {

/// What `planner` or `planner predict` found: for one GPU type, for several sizes of it, or for a mixed
/// cluster.
struct PlanAnswer {
  std::variant<PlanResult, std::vector<SizedResult>, ClusterResult> result;
  /// The most plans that a mixed cluster's report lists.
  int64_t plan_count = 1;

  /// The result whose first plan is the answer; null for a mixed cluster.
  const PlanResult* uniform() const;
  bool fits() const;
};

Report to_report(const PlanAnswer& answer, const std::optional<Trial>& trial = std::nullopt);

}  // namespace plumbline::inline planner
