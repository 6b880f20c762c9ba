#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "acceptance/findings.hpp"

// Naming what does not answer: in the roll call at the start, and in a stall later.

namespace plumbline {

constexpr const char* reach_check = "reach";
constexpr const char* reach_rule = "every rank answers the roll call";
constexpr const char* progress_check = "progress";

/// Whom a rank calls, each of whom also calls it. In a small job that is everybody; in a large one, rank 0
/// and the ranks at powers of two, which MPI's own collectives use.
std::vector<int> roll_call_partners(int rank, int ranks);

/// Slurm's "n[01-03,7],login". Empty if it is malformed.
std::vector<std::string> expand_host_list(const std::string& list);

/// What rank 0 has learnt.
struct RollCall {
  /// Of each rank; empty if no word of it came.
  std::vector<std::string> hosts;
  /// By rank, the partners that it did not hear.
  std::map<int, std::set<int>> unheard;
  /// Those that the launcher says the job has, if it does.
  std::vector<std::string> launched_hosts;
  double waited_seconds = 0;
};

/// Nothing if all answered.
std::vector<Finding> judge_roll_call(const RollCall& call);

/// What a rank that can still write says of a stall.
struct StallNote {
  /// Whose work it waits for: a partner's, or its own device's.
  std::optional<int> awaited_rank;
  /// The error that stopped it, if one did.
  std::string error;
};

/// `notes` has none for a rank that said nothing. A rank that cannot be heard has an empty note.
std::vector<Finding> judge_stall(const std::vector<std::optional<StallNote>>& notes,
                                 const std::string& activity, const std::vector<RankRecord>& ranks);

}  // namespace plumbline
