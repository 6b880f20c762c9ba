#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/cli/table.hpp"

namespace plumbline::inline core {

using Json = nlohmann::ordered_json;

/// Parses a user's JSON, allowing comments and trailing commas. Infinity and NaN become strings.
/// Throws InputError naming `source` and the place.
Json parse_json(std::string_view text, std::string_view source);

/// Indented, with a final newline. Bytes that are not UTF-8 are replaced.
std::string json_text(const Json& document);

/// An array with one object for each row of each table.
Json json_rows(const std::vector<Table>& tables);

}  // namespace plumbline::inline core
