#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "acceptance/findings.hpp"

// These functions name the nodes and links that do not respond, in the start-up handshake or in a later hang.

namespace plumbline::inline acceptance {

constexpr const char* reach_check = "reach";
constexpr const char* reach_rule = "every rank answers the start-up handshake";
constexpr const char* progress_check = "progress";

/// The ranks that this one exchanges a handshake with. In a small job that is all of them. In a large one it
/// is rank 0 and the ranks at power-of-two distances, which MPI's own collectives use.
std::vector<int> handshake_partners(int rank, int ranks);

/// Expands a Slurm host list such as "n[01-03,7],login". The result is empty if the list is malformed.
std::vector<std::string> expand_host_list(const std::string& list);

/// What rank 0 knows after the handshake.
struct Handshake {
  /// Each rank's host, which is empty if nothing was heard from or about that rank.
  std::vector<std::string> hosts;
  /// For each rank, the partners that did not reply.
  std::map<int, std::set<int>> unheard;
  /// The job's hosts according to the launcher, if it lists them.
  std::vector<std::string> launched_hosts;
  double waited_seconds = 0;
};

/// Returns no findings if every rank answered.
std::vector<Finding> judge_handshake(const Handshake& call);

/// What a rank's watchdog thread reports during a hang.
struct StallNote {
  /// The rank that it waits for, which is its own if it waits for its device.
  std::optional<int> awaited_rank;
  /// The error that stopped it, if one did.
  std::string error;
};

/// A rank that wrote nothing has no note, and one that does not share the folder has an empty note.
std::vector<Finding> judge_stall(const std::vector<std::optional<StallNote>>& notes,
                                 const std::string& activity, const std::vector<RankRecord>& ranks);

}  // namespace plumbline::inline acceptance
