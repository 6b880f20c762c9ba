#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline::inline planner {

/// `planner import`, given the words after those two.
ExitStatus run_import(const std::vector<std::string>& words);

}  // namespace plumbline::inline planner
