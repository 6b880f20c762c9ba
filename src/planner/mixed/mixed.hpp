#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "planner/mixed/mixed_setting.hpp"
#include "planner/plan/launch.hpp"

namespace plumbline::inline planner {

struct ClusterPlan {
  std::vector<MixedStage> stages;
  /// It has no `stages` if the plan is from the search for one type.
  MixedCost cost;
  /// This is set if Megatron-LM can express the plan. Otherwise `obstacle` says why not.
  std::optional<UniformLayout> layout;
  std::string obstacle;

  int64_t devices_of(size_t type) const;
  TypeSet types() const;
};

struct ClusterResult {
  MixedSetting setting;
  /// Fastest first: the best of all, the best that Megatron-LM can express, and each type's best. A
  /// prediction has one, which may not fit.
  std::vector<ClusterPlan> plans;
  bool is_prediction = false;
  bool is_proven = false;
  double lower_bound_seconds = 0;
  Budget budget;
  std::vector<std::string> notes;
  /// It has the first obstacle that any GPU type has.
  Translation translation;

  bool fits() const { return !plans.empty() && plans.front().cost.fits; }
};

/// These throw InputError. In a prediction, ranks fill the groups in their order.
ClusterResult plan_cluster(ClusterRequest request, double time_limit_seconds);
ClusterResult predict_cluster(ClusterRequest request);

/// Estimates the setting's fixed layout. `replica_types` gives each replica's GPU type, stage by stage.
ClusterPlan predict_placement(const MixedSetting& setting, const std::vector<size_t>& replica_types);

/// Lists at most `plan_count` plans.
Report to_report(const ClusterResult& result, int64_t plan_count);

}  // namespace plumbline::inline planner
