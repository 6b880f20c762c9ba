#pragma once

#include <cstdint>
#include <vector>

#include "profile/hosts.hpp"

namespace plumbline::inline harness {

/// The CPUs that one rank has, counting a CPU shared by n ranks as 1/n. `host_bindings` lists every rank of
/// the host, including this one. A result below 1 means that the host is oversubscribed.
double cpu_share(const std::vector<int>& own_cpus, const std::vector<std::vector<int>>& host_bindings);

GroupPlacement world_placement(const std::vector<RankRecord>& ranks);

/// Divides the world into as many groups of this placement as fit, and returns each rank's group or -1.
/// Training runs such groups concurrently over shared links, so they are measured that way.
std::vector<int> tile_groups(const std::vector<RankRecord>& ranks, GroupPlacement placement);

/// The placement nearest to `wanted` that the job can form, which may be a single rank.
GroupPlacement nearest_placement(const std::vector<RankRecord>& ranks, GroupPlacement wanted);

}  // namespace plumbline::inline harness
