#pragma once

#include <string>
#include <vector>

#include "core/json/json.hpp"

namespace plumbline::inline core {

/// Throws InputError for a key of `object` outside `known`. A misspelt key would otherwise leave its figure
/// to a default.
void refuse_unknown_keys(const Json& object, const std::vector<std::string>& known, const std::string& where);

}  // namespace plumbline::inline core
