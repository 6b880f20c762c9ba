#pragma once

#include <optional>
#include <vector>

#include "core/cli/options.hpp"
#include "hardware/topology.hpp"

namespace plumbline::inline hardware {

/// A kind of switch tier that users can describe with options.
struct TierKind {
  std::vector<Option> options;
  /// Returns nothing if its options are absent. Throws InputError.
  std::optional<Tier> (*read)(const Arguments& arguments);
};

// Each of these has a file of its own in this folder, and an entry in tiers.cpp.
TierKind spine();

std::vector<Option> tier_options();
/// The tiers that the options describe, the lowest first.
std::vector<Tier> read_tiers(const Arguments& arguments);

}  // namespace plumbline::inline hardware
