#pragma once

#include <string>
#include <vector>

namespace plumbline::inline formats {

/// Throws InputError if one of the `unused` columns of a table of runs seems to mean one that it is
/// `lacking`, whose default would then be used in place of the user's figures.
void refuse_misspelt_columns(const std::vector<std::string>& unused, const std::vector<std::string>& lacking,
                             const std::string& file);

}  // namespace plumbline::inline formats
