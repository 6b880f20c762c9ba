#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline::inline web {

/// `planner serve`, given the words after it. It serves until a signal ends the process.
ExitStatus run_serve(const std::vector<std::string>& words);

}  // namespace plumbline::inline web
