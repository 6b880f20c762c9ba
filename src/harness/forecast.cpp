#include "harness/forecast.hpp"

#include <algorithm>
#include <cmath>

#include "core/units.hpp"

namespace plumbline {
namespace {

size_t pace_of(const Measurement& record) {
  return record.family == family::collective ? 2 : record.flops > 0 ? 0 : 1;
}

/// Bytes on the bus let one collective's rate stand for another's.
double work_of(const Measurement& record) {
  return record.flops > 0
             ? static_cast<double>(record.flops)
             : static_cast<double>(record.bytes) * (record.bus_factor > 0 ? record.bus_factor : 1);
}

}  // namespace

void Forecast::Pace::add(double work, double call_seconds) {
  shortest_call_seconds = std::min(shortest_call_seconds, call_seconds);
  if (work > largest_work_done) {
    largest_work_done = work;
    largest_call_seconds = call_seconds;
  }
  // A short call is mostly latency, and says nothing of the rate of long ones.
  constexpr double telling_seconds = 20e-6;
  if (call_seconds > telling_seconds) {
    work_sum += work;
    work_square_sum += work * work;
    work_seconds_sum += work * call_seconds;
  }
}

bool Forecast::Pace::shows_rate() const {
  // Among smaller messages, a steep step is noise or a change of protocol.
  constexpr double least_work = 64 * kibibyte;
  constexpr double least_latencies = 4;
  return work_sum > 0 && largest_work_done >= least_work &&
         largest_call_seconds >= least_latencies * shortest_call_seconds;
}

double Forecast::Pace::seconds_for(double work) const {
  const double latency_seconds = shows_rate() ? shortest_call_seconds : 0;
  return work_sum > 0 ? work * (work_seconds_sum - latency_seconds * work_sum) / work_square_sum : 0;
}

Forecast::Forecast(const std::vector<Case>& cases, int64_t least_calls)
    : least_calls_(static_cast<double>(least_calls)), cases_left_(static_cast<double>(cases.size())) {
  for (const Case& planned : cases) {
    Pace& pace = paces_.at(pace_of(planned.record));
    pace.work_left += work_of(planned.record);
    pace.largest_work = std::max(pace.largest_work, work_of(planned.record));
  }
}

void Forecast::finish(const Measurement& record, double call_seconds, double wall_seconds) {
  Pace& pace = paces_.at(pace_of(record));
  pace.work_left -= work_of(record);
  --cases_left_;
  if (std::isnan(call_seconds)) {
    return;
  }
  pace.add(work_of(record), call_seconds);
  ++cases_run_;
  extra_seconds_ += std::max(0.0, wall_seconds - least_calls_ * call_seconds);
}

double Forecast::least_seconds(const Measurement& record) const {
  return least_calls_ * paces_.at(pace_of(record)).seconds_for(work_of(record));
}

double Forecast::least_seconds_left() const {
  double seconds = 0;
  for (const Pace& pace : paces_) {
    seconds += least_calls_ * pace.seconds_for(pace.work_left);
  }
  return seconds;
}

double Forecast::seconds_left() const {
  // Until the time grows with the size, it is latency, and scaling that up is wrong by the same factor.
  constexpr double furthest_blind_ratio = 16;
  const bool is_blind = std::ranges::any_of(paces_, [](const Pace& pace) {
    return pace.largest_work_done > 0 && !pace.shows_rate() &&
           pace.largest_work > furthest_blind_ratio * pace.largest_work_done;
  });
  return is_blind || cases_run_ == 0 ? not_measured
                                     : least_seconds_left() + cases_left_ * extra_seconds_ / cases_run_;
}

}  // namespace plumbline
