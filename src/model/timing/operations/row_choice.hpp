#pragma once

#include <string>
#include <vector>

#include "model/cluster.hpp"
#include "model/timing/operations/measured_row.hpp"

// Which of several runs gives an operation's time. docs/estimates.md has the rules.

namespace plumbline::inline model {

/// The rows of a run that conflicts with the chosen ones.
struct RivalRows {
  MeasuredRows rows;
  /// A sentence that names both runs and their largest difference.
  std::string conflict;
};

struct ChosenRows {
  MeasuredRows rows;
  /// For every conflict, the slowest and the fastest of the other runs. The largest conflict comes first.
  std::vector<RivalRows> rivals;
};

/// Of runs that the rules rank alike, the later in `runs` is chosen.
ChosenRows choose_rows(const Cluster& cluster, const std::vector<Run>& runs);

/// What the rows would be if the rival's were trusted most.
MeasuredRows rows_by_rival(const RivalRows& rival, const MeasuredRows& chosen, const Cluster& cluster);

}  // namespace plumbline::inline model
