#pragma once

#include <string>
#include <string_view>

#include "core/json/json.hpp"

namespace plumbline::inline frameworks {

/// These give a user's YAML and TOML the form of JSON. They throw InputError, naming `source` and the line.
Json parse_yaml(const std::string& text, const std::string& source);
Json parse_toml(const std::string& text, const std::string& source);

/// Writes an object as YAML. Its strings are quoted, so none reads as a number or a switch.
std::string yaml_text(const Json& object);

}  // namespace plumbline::inline frameworks
