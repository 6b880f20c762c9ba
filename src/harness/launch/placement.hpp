#pragma once

#include <cstdint>
#include <vector>

#include "profile/records.hpp"

namespace plumbline {

/// The CPUs' worth that one rank has: each that it is bound to, divided by the ranks bound to it.
/// `host_bindings` lists every rank of the host, this one included. Below 1, ranks are oversubscribed.
double cpu_share(const std::vector<int>& own_cpus, const std::vector<std::vector<int>>& host_bindings);

/// World ranks by host, in the order that the hosts first appear.
std::vector<std::vector<int>> ranks_by_host(const std::vector<RankRecord>& ranks);

GroupPlacement world_placement(const std::vector<RankRecord>& ranks);

/// Covers the world with as many groups of this placement as it holds, and gives each rank's group, or -1.
/// Training runs such groups side by side, sharing links, so that is how they are measured.
std::vector<int> tile_groups(const std::vector<RankRecord>& ranks, GroupPlacement placement);

/// The placement nearest to `wanted` that the world holds, which may be a single rank.
GroupPlacement nearest_placement(const std::vector<RankRecord>& ranks, GroupPlacement wanted);

}  // namespace plumbline
