#pragma once

#include <string>
#include <vector>

#include "model/search/search.hpp"

namespace plumbline::inline planner {

/// Adds notes that name the conflicting runs with the slowest and the fastest times, for the best plan that
/// each affects.
void note_conflicts(const std::vector<Plan>& plans, std::vector<std::string>& notes);

}  // namespace plumbline::inline planner
