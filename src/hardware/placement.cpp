#include "hardware/placement.hpp"

#include <algorithm>

namespace plumbline::inline hardware {

int64_t RankGroups::units_spanned(int64_t unit_devices) const {
  const int64_t reach = (size - 1) * stride;
  const int64_t most_units = std::min(size, (reach + unit_devices - 1) / unit_devices + 1);
  int64_t units = 1;
  // Positions within a unit repeat after `unit_devices` steps.
  for (int64_t repeat = 0; repeat < std::min(repeats, unit_devices) && units < most_units; ++repeat) {
    const int64_t start = first + repeat * size * stride;
    // Of the groups abreast, the one that starts furthest into its unit reaches furthest.
    const int64_t offset = std::min(start % unit_devices + abreast - 1, unit_devices - 1);
    units = std::max(units, std::min(size, (offset + reach) / unit_devices + 1));
  }
  return units;
}

}  // namespace plumbline::inline hardware
