#pragma once

#include <string>

#include "collectives/routes.hpp"
#include "harness/case.hpp"

namespace plumbline::inline collectives {

/// Times one collective on groups of this placement, under the key that the planner looks up. pt2pt is timed
/// as half of a round trip, since a send may return before its data has arrived.
Case collective_case(const Collective& collective, GroupPlacement group, const std::string& device);

/// Times any collective except pt2pt. The ranks' parts may be uneven.
Case traffic_case(const Traffic& traffic, GroupPlacement group, const std::string& device);

/// Starts two collectives together, and times them until both have finished.
Case pair_case(const Traffic& first, const Traffic& second, bool on_two_communicators, GroupPlacement group,
               const std::string& device);

/// The row of collectives that are timed as one. Its size and bandwidths are the sums of theirs.
Measurement summed_record(const std::string& name, const std::vector<Measurement>& parts);

}  // namespace plumbline::inline collectives
