#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline::inline planner {

/// Sorts the most trusted runs last, so that the last match is the best. Complete runs follow unfinished
/// ones, our own follow logs, and our newer follow our older. A log's age is unknown, so the last log is the
/// one nearest to the median of the logs, or the faster of two.
void sort_by_trust(std::vector<Run>& runs);

/// Loads the runs of several profiles in that order, without their samples. If `ids` is not empty, only those
/// runs are loaded. Throws InputError.
Profile load_runs(const std::vector<std::string>& files, const std::vector<std::string>& ids);

}  // namespace plumbline::inline planner
