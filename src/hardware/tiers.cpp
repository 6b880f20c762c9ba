#include "hardware/tiers.hpp"

namespace plumbline::inline hardware {
namespace {

/// The lowest comes first.
std::vector<TierKind> tier_kinds() { return {spine()}; }

}  // namespace

std::vector<Option> tier_options() {
  std::vector<Option> options;
  for (const TierKind& kind : tier_kinds()) {
    options.insert(options.end(), kind.options.begin(), kind.options.end());
  }
  return options;
}

std::vector<Tier> read_tiers(const Arguments& arguments) {
  std::vector<Tier> tiers;
  for (const TierKind& kind : tier_kinds()) {
    if (auto tier = kind.read(arguments)) {
      tiers.push_back(std::move(*tier));
    }
  }
  return tiers;
}

}  // namespace plumbline::inline hardware
