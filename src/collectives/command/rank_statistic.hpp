#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"

// Other tools' figures, which start from each rank's mean over the iterations.

namespace plumbline {

/// In the order of nccl-tests' -a.
enum class RankStatistic { first, mean, min, max };

/// In the order of the row's ranks; empty if it has no samples.
std::vector<double> mean_seconds_by_rank(const Measurement& row);

/// NaN if the row has no samples.
double seconds_over_ranks(const Measurement& row, RankStatistic statistic);

/// Its name among the run's metrics.
std::string metric_name(RankStatistic statistic);

}  // namespace plumbline
