#include "collectives/command/rank_statistic.hpp"

#include <algorithm>
#include <numeric>

#include "core/ranges.hpp"

namespace plumbline::inline collectives {

std::vector<double> mean_seconds_by_rank(const Measurement& row) {
  return transformed(row.samples_by_rank(), [](std::span<const double> own) {
    return std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size());
  });
}

double seconds_over_ranks(const Measurement& row, RankStatistic statistic) {
  const std::vector<double> means = mean_seconds_by_rank(row);
  if (means.empty()) {
    return not_measured;
  }
  switch (statistic) {
    case RankStatistic::first: return means.front();
    case RankStatistic::min: return *std::ranges::min_element(means);
    case RankStatistic::max: return *std::ranges::max_element(means);
    case RankStatistic::mean: break;
  }
  return std::accumulate(means.begin(), means.end(), 0.0) / static_cast<double>(means.size());
}

}  // namespace plumbline::inline collectives
