#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/cli/options.hpp"

namespace plumbline {

/// The options of `command` that a message speaks of, by name or in words, in its order. The page shows the
/// message beside one of them. The contents of a config count as "config".
std::vector<std::string> options_mentioned(std::string_view message, const Command& command);

}  // namespace plumbline
