#pragma once

#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline {

/// `planner metis`, given the words after it.
ExitStatus run_metis(const std::vector<std::string>& words);

}  // namespace plumbline
