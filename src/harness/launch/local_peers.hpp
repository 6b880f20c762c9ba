#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline::inline harness {

/// Tells, without MPI, whether the other ranks on this host are still running.
class LocalPeers {
 public:
  /// Creates one that knows of no other rank.
  explicit LocalPeers(int own_rank = 0) : own_rank_(own_rank) {}
  /// All ranks must be alive when it is made.
  LocalPeers(int own_rank, const std::vector<RankRecord>& ranks, const std::vector<int64_t>& process_ids);

  int own_rank() const { return own_rank_; }
  bool has_peers() const { return hosts_.size() > 1; }
  bool shares_host_with_rank_0() const { return hosts_.empty() || hosts_[own_rank_] == hosts_.front(); }
  /// Returns text such as "rank 3 on n2".
  std::string name_of(int rank) const;

  /// Whether every lower rank on this host has stopped or exited, so that one rank reports for the host.
  bool reports_for_host() const;
  /// Returns text such as "rank 3 on n2 is stopped", or nothing if all ranks on this host are running.
  std::string describe_halted() const;

 private:
  int own_rank_;
  std::vector<std::string> hosts_;
  /// The process id of each other rank on this host.
  std::map<int, int64_t> neighbours_;
};

}  // namespace plumbline::inline harness
