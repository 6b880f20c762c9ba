#include "planner/plan/plan_answer.hpp"

#include "planner/plan/plan_report.hpp"

namespace plumbline::inline planner {

const PlanResult* PlanAnswer::uniform() const {
  const auto* sizes = std::get_if<std::vector<SizedResult>>(&result);
  return sizes != nullptr ? &fastest_of(*sizes) : std::get_if<PlanResult>(&result);
}

bool PlanAnswer::fits() const {
  const PlanResult* plans = uniform();
  return plans != nullptr ? plans->fits() : std::get<ClusterResult>(result).fits();
}

Report to_report(const PlanAnswer& answer, const std::optional<Trial>& trial) {
  if (const auto* mixed = std::get_if<ClusterResult>(&answer.result)) {
    return to_report(*mixed, answer.plan_count);
  }
  const auto* sizes = std::get_if<std::vector<SizedResult>>(&answer.result);
  return sizes != nullptr ? to_report(*sizes, trial) : to_report(std::get<PlanResult>(answer.result), trial);
}

}  // namespace plumbline::inline planner
