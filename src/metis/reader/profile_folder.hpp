#pragma once

#include <map>

#include "formats/metis_layer_profile.hpp"

namespace plumbline::inline metis {

struct MetisProfileFolder {
  /// All have the same number of layers.
  std::map<MetisProfileKey, MetisProfile> profiles;
  /// There is a warning for each JSON file that is not named like a profile.
  std::vector<std::string> warnings;
};

/// Throws InputError if there is no profile, if one is damaged, or if their numbers of layers differ.
MetisProfileFolder read_metis_profiles(const std::filesystem::path& folder);

}  // namespace plumbline::inline metis
