#pragma once

#include "formats/csv_rows.hpp"

namespace plumbline::inline formats {

/// Converts Sailor's JSON files of times, sizes or bandwidths to table rows. Any other JSON gives no rows.
/// Links between nodes are kept only within the file's first zone.
std::vector<CsvRow> sailor_json_rows(std::string_view text, const std::string& file);

}  // namespace plumbline::inline formats
