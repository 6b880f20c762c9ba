#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline {

/// What one rank can tell of the others without MPI: whether those on its own host are still running.
class Roster {
 public:
  /// Knows no other rank.
  explicit Roster(int own_rank = 0) : own_rank_(own_rank) {}
  /// All ranks must be alive when it is made.
  Roster(int own_rank, const std::vector<RankRecord>& ranks, const std::vector<int64_t>& process_ids);

  int own_rank() const { return own_rank_; }
  bool has_peers() const { return hosts_.size() > 1; }
  bool shares_host_with_rank_0() const { return hosts_.empty() || hosts_[own_rank_] == hosts_.front(); }
  /// "rank 3 on n2".
  std::string name_of(int rank) const;

  /// Whether every lower rank on this host has stopped or exited, so that one rank reports for the host.
  bool speaks_for_host() const;
  /// "rank 3 on n2 is stopped"; empty if all on this host are running.
  std::string describe_halted() const;

 private:
  struct Neighbour {
    int rank;
    int64_t process_id;
  };

  int own_rank_;
  std::vector<std::string> hosts_;
  std::vector<Neighbour> neighbours_;
};

}  // namespace plumbline
