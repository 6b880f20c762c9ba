#pragma once

#include <map>

#include "formats/metis_layer_profile.hpp"

namespace plumbline {

struct MetisProfileFolder {
  /// All have the same number of layers.
  std::map<MetisProfileKey, MetisProfile> profiles;
  /// Of JSON files that are not named as profiles.
  std::vector<std::string> warnings;
};

/// Throws InputError if there is no profile, or if one is damaged or of another model's length.
MetisProfileFolder read_metis_profiles(const std::filesystem::path& folder);

}  // namespace plumbline
