#pragma once

#include <limits>

namespace plumbline::inline core {

constexpr double forever_seconds = std::numeric_limits<double>::infinity();

/// Seconds on a monotonic clock, counted from an arbitrary start.
double steady_seconds();
void sleep_seconds(double seconds);

class Stopwatch {
 public:
  double seconds() const { return steady_seconds() - start_seconds_; }

 private:
  double start_seconds_ = steady_seconds();
};

}  // namespace plumbline::inline core
