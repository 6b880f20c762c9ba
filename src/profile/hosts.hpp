#pragma once

#include <vector>

#include "profile/records.hpp"

namespace plumbline::inline profile {

/// Which ranks share a host. Hosts are numbered in the order in which they first appear among the ranks.
struct Hosts {
  explicit Hosts(const std::vector<RankRecord>& records);

  int count() const { return static_cast<int>(ranks.size()); }

  /// The world ranks of each host.
  std::vector<std::vector<int>> ranks;
  /// Each rank's host, and its position on that host, which is also its rail.
  std::vector<int> host_of;
  std::vector<int> local_rank_of;
};

}  // namespace plumbline::inline profile
