#pragma once

#include <string_view>

#include "core/json/json.hpp"

namespace plumbline::inline core {

/// `parse_json` for a format whose keys are fixed names. Each key is trimmed and put in lower case, unless
/// its object already has a key of that spelling.
Json parse_settings(std::string_view text, std::string_view source);

/// The same for a file that a Python program defines, such as a model config: a repeated key's last value
/// wins, and Infinity and NaN are null.
Json parse_python_settings(std::string_view text, std::string_view source);

}  // namespace plumbline::inline core
