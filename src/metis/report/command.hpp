#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline::inline metis {

/// `planner metis`, given the words after it.
ExitStatus run_metis(const std::vector<std::string>& words);

}  // namespace plumbline::inline metis
