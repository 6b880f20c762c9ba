#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "harness/case.hpp"

namespace plumbline {

/// Predicts how long cases will take from the rates of those already measured.
class Forecast {
 public:
  /// `least_calls` is how often even the longest case is run.
  Forecast(const std::vector<Case>& cases, int64_t least_calls);

  /// The case is no longer to come. `call_seconds` is NaN if it did not run.
  void finish(const Measurement& record, double call_seconds, double wall_seconds);

  /// The part of a case's time that no shorter sampling can save; 0 until a case like it has run.
  double least_seconds(const Measurement& record) const;
  double least_seconds_left() const;
  /// NaN while the cases so far are too small to tell.
  double seconds_left() const;

 private:
  /// For work that is counted in one unit: FLOPs, bytes of memory, or bytes sent.
  struct Pace {
    double work_left = 0;
    double largest_work = 0;
    double largest_work_done = 0;
    double largest_call_seconds = 0;
    double shortest_call_seconds = std::numeric_limits<double>::infinity();
    /// For a least-squares line through the latency, which the largest calls decide.
    double work_sum = 0;
    double work_square_sum = 0;
    double work_seconds_sum = 0;

    void add(double work, double call_seconds);
    /// Whether a call has taken long enough to tell the rate from the latency.
    bool shows_rate() const;
    double seconds_for(double work) const;
  };

  double least_calls_;
  std::array<Pace, 3> paces_{};
  double cases_left_;
  double cases_run_ = 0;
  /// Spent beyond the least calls: setting up, and sampling short work many times.
  double extra_seconds_ = 0;
};

}  // namespace plumbline
