#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json/json.hpp"
#include "model/search/shrink.hpp"
#include "planner/plan/plan.hpp"

namespace plumbline::inline planner {

/// With a small trial of the first plan, if one was asked for.
Report to_report(const PlanResult& result, const std::optional<Trial>& trial = std::nullopt);
Report to_report(const std::vector<SizedResult>& sizes, const std::optional<Trial>& trial = std::nullopt);

// The parts that those are made of.

/// Text leaves out the columns that say nothing.
Table plan_table(const std::vector<std::pair<const PlanResult*, const Plan*>>& plans);
Table plan_table(const PlanResult& result);

std::string heading_text(const PlanResult& result);
/// Of the first plan: where its time goes, what it rests on, and its arguments; or why there is none.
std::string details_text(const PlanResult& result, const std::optional<Trial>& trial);

}  // namespace plumbline::inline planner
