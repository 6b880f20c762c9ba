#include "core/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace plumbline::inline core {

double quantile(std::span<const double> sorted, double share) {
  const double position = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], position - static_cast<double>(below));
}

TimeSummary summarize(std::vector<double> seconds) {
  if (seconds.empty()) {
    return {};
  }
  std::sort(seconds.begin(), seconds.end());
  const auto count = static_cast<double>(seconds.size());
  const double mean = std::accumulate(seconds.begin(), seconds.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : seconds) {
    squares += (sample - mean) * (sample - mean);
  }
  return {.samples = std::ssize(seconds),
          .median_seconds = quantile(seconds, 0.5),
          .min_seconds = seconds.front(),
          .max_seconds = seconds.back(),
          .mean_seconds = mean,
          .deviation_seconds = count > 1 ? std::sqrt(squares / (count - 1)) : not_measured,
          .p95_seconds = quantile(seconds, 0.95),
          .p99_seconds = quantile(seconds, 0.99)};
}

double median_uncertainty(std::vector<double> samples) {
  if (samples.size() < 6) {
    return std::numeric_limits<double>::infinity();
  }
  std::sort(samples.begin(), samples.end());
  // The count of samples below the median is binomial; 0.98 is 1.96 of its standard deviations per sqrt(n).
  const auto count = static_cast<double>(samples.size());
  const auto low = static_cast<size_t>(std::max(0.0, count / 2 - 0.98 * std::sqrt(count) - 0.5));
  return (samples[samples.size() - 1 - low] - samples[low]) / 2 / quantile(samples, 0.5);
}

}  // namespace plumbline::inline core
