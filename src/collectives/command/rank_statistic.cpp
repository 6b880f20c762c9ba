#include "collectives/command/rank_statistic.hpp"

#include <algorithm>
#include <numeric>

#include "profile/results/results.hpp"

namespace plumbline {

std::vector<double> mean_seconds_by_rank(const Measurement& row) {
  std::vector<double> means;
  const int64_t count = row.time.samples;
  for (auto first = row.sample_seconds.begin(); first != row.sample_seconds.end(); first += count) {
    means.push_back(std::accumulate(first, first + count, 0.0) / static_cast<double>(count));
  }
  return means;
}

double seconds_over_ranks(const Measurement& row, RankStatistic statistic) {
  const std::vector<double> means = mean_seconds_by_rank(row);
  if (means.empty()) {
    return not_measured;
  }
  switch (statistic) {
    case RankStatistic::first: return means.front();
    case RankStatistic::min: return *std::min_element(means.begin(), means.end());
    case RankStatistic::max: return *std::max_element(means.begin(), means.end());
    case RankStatistic::mean: break;
  }
  return std::accumulate(means.begin(), means.end(), 0.0) / static_cast<double>(means.size());
}

std::string metric_name(RankStatistic statistic) {
  return rank_mean_metrics.at(static_cast<size_t>(statistic)).name;
}

}  // namespace plumbline
