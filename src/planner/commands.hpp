#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/error.hpp"

namespace plumbline::inline planner {

/// Subcommands by name. Each receives the words after its name.
using Subcommands = std::map<std::string, ExitStatus (*)(const std::vector<std::string>&)>;

/// The planner's command line: parses the words after the program's name, answers, and prints. `commands` are
/// those of later layers.
ExitStatus run_planner(const std::vector<std::string>& words, Subcommands commands);

}  // namespace plumbline::inline planner
