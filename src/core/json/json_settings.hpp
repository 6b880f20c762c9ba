#pragma once

#include <string_view>

#include "core/json/json.hpp"

namespace plumbline {

/// `parse_json` for a format whose keys are fixed names. Each key is trimmed and put in lower case, unless
/// its object has that spelling too. Infinity and NaN become text, so that neither is taken for a blank.
Json parse_settings(std::string_view text, std::string_view source);

/// The same for a file whose meaning a Python program sets: of a repeated key the last value wins, and
/// Infinity and NaN are null.
Json parse_python_settings(std::string_view text, std::string_view source);

}  // namespace plumbline
