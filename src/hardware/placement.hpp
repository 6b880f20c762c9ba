#pragma once

#include <compare>
#include <cstdint>

namespace plumbline::inline hardware {

/// How many ranks a group has, and on how many nodes. Measurements are stored under this.
struct GroupPlacement {
  int64_t ranks = 0;
  int64_t nodes = 0;

  auto operator<=>(const GroupPlacement&) const = default;
};

/// The ranks of all groups of one kind. A group has `size` ranks, `stride` apart. `abreast` groups start on
/// consecutive ranks, from `first`, and that pattern comes `repeats` times, one after another.
struct RankGroups {
  int64_t first = 0;
  int64_t size = 1;
  int64_t stride = 1;
  int64_t abreast = 1;
  int64_t repeats = 1;

  /// The lowest rank of the group that `rank` is in.
  int64_t lowest_rank_of(int64_t rank) const { return rank - (rank - first) / stride % size * stride; }
  /// The most units (nodes, racks or leaves) that any of the groups touches, when ranks fill the units in
  /// order.
  int64_t units_spanned(int64_t unit_devices) const;
  GroupPlacement on_nodes_of(int64_t devices_per_node) const {
    return {size, units_spanned(devices_per_node)};
  }
};

}  // namespace plumbline::inline hardware
