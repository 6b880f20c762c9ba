#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline::inline planner {

/// Puts last the runs that are to be trusted most, so that whatever takes the last match takes the best:
/// complete runs after unfinished ones, our own after logs, and our newer after our older. A log's age is
/// unknown, so the last log is the one that is nearest to the others' median, or the faster of two.
void sort_by_trust(std::vector<Run>& runs);

/// The runs of several profiles, in that order and without their samples. With `ids`, only the runs named.
/// Throws InputError.
Profile load_runs(const std::vector<std::string>& files, const std::vector<std::string>& ids);

}  // namespace plumbline::inline planner
