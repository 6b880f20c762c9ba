#pragma once

#include <string>
#include <vector>

#include "model/search/search.hpp"

namespace plumbline::inline planner {

/// Names the runs by which a plan would be slowest and fastest, for the best plan that a conflict touches.
void note_conflicts(const std::vector<Plan>& plans, std::vector<std::string>& notes);

}  // namespace plumbline::inline planner
