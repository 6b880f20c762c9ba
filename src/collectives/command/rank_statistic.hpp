#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"

// nccl-tests and PARAM start from each rank's mean time over the iterations, and reduce that over the ranks.

namespace plumbline::inline collectives {

/// The values are those of nccl-tests' -a.
enum class RankStatistic { first, mean, min, max };

std::vector<double> mean_seconds_by_rank(const Measurement& row);

/// Returns NaN if the row has no samples.
double seconds_over_ranks(const Measurement& row, RankStatistic statistic);

}  // namespace plumbline::inline collectives
