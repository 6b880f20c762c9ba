#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline::inline planner {

/// Runs `planner import` with the words that follow it.
ExitStatus run_import(const std::vector<std::string>& words);

}  // namespace plumbline::inline planner
