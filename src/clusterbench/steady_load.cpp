#include "clusterbench/steady_load.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "compute/kernel_case.hpp"
#include "core/statistics.hpp"

namespace plumbline {
namespace {

/// The shortest burst is several times a sample of short kernels, so that GEMMs fill as much of the time as
/// in training. The longest is far from filling the driver's launch queue.
constexpr double shortest_burst_seconds = 3e-3;
constexpr double longest_burst_seconds = 50e-3;

}  // namespace

Case load_case(DataType type, const DeviceInfo& device) {
  int64_t side = 64;
  while (3 * side * side * element_bytes(type) < cache_flush_multiple * device.cache_bytes) {
    side *= 2;
  }
  return kernel_case(Gemm{type, gemm_type(type), 1, side, side, side, false, true}, device);
}

SteadyLoad::SteadyLoad(const Case& gemm, Device& device, double limit_seconds)
    : stream_(device.create_stream()),
      timer_(device.create_timer()),
      gemm_(gemm.prepare({device, *stream_})),
      call_flops_(static_cast<double>(gemm.record.flops)),
      deadline_seconds_(steady_seconds() + limit_seconds) {}

int64_t SteadyLoad::queue_calls(double seconds) {
  const int64_t calls = std::max<int64_t>(static_cast<int64_t>(std::ceil(seconds / call_seconds_)), 1);
  for (int64_t call = 0; call < calls; ++call) {
    gemm_->run();
  }
  return calls;
}

SteadyLoad::Burst SteadyLoad::run_burst(double seconds) {
  timer_->start(*stream_);
  const int64_t calls = queue_calls(std::clamp(seconds, shortest_burst_seconds, longest_burst_seconds));
  timer_->stop(*stream_);
  const Burst burst{calls, timer_->elapsed_seconds()};
  call_seconds_ = burst.seconds / static_cast<double>(calls);
  busy_until_seconds_ = last_burst_seconds_ = steady_seconds();
  return burst;
}

double SteadyLoad::rate_of(const Burst& burst) const {
  return call_flops_ * static_cast<double>(burst.calls) / burst.seconds;
}

SteadyState SteadyLoad::settle(HostGroup& group, double most_seconds,
                               const std::function<void()>& on_progress) {
  // Two windows in a row must agree. Each is longer than the second over which a GPU averages its power.
  constexpr double window_seconds = 1.5;
  constexpr double tolerance = 0.01;
  const Stopwatch wall;
  SteadyState state;
  Burst window;
  do {
    const Burst burst = run_burst(longest_burst_seconds);
    on_progress();
    state.seconds += burst.seconds;
    state.brief_flops_per_second = std::max(state.brief_flops_per_second, rate_of(burst));
    window = {window.calls + burst.calls, window.seconds + burst.seconds};
    if (window.seconds >= window_seconds) {
      const double rate = rate_of(std::exchange(window, {}));
      state.has_settled = std::abs(rate - state.flops_per_second) <= tolerance * rate;
      state.flops_per_second = rate;
    }
  } while (group.on_any_rank(!state.has_settled && std::max(state.seconds, wall.seconds()) < most_seconds));
  steady_rate_ = state.flops_per_second =
      state.flops_per_second > 0 ? state.flops_per_second : rate_of(window);
  return state;
}

void SteadyLoad::cover_gap() {
  // The next sample waits for all of it, so it is only as long as a usual gap.
  constexpr double cover_seconds = 20e-3;
  const double now_seconds = steady_seconds();
  const double from_seconds = std::max(busy_until_seconds_, now_seconds);
  if (const double missing_seconds = now_seconds + cover_seconds - from_seconds;
      missing_seconds > 0 && now_seconds < deadline_seconds_) {
    busy_until_seconds_ = from_seconds + static_cast<double>(queue_calls(missing_seconds)) * call_seconds_;
  }
}

void SteadyLoad::restore(HostGroup& group) {
  constexpr double tolerance = 0.02;
  const double now_seconds = steady_seconds();
  // The load runs for twice the gap, and then for as long as the clock is still boosted. A short gap cannot
  // have raised the clock much, so the upper limit keeps a noisy rate from using up the time.
  const double most_seconds =
      std::min({20 * (now_seconds - last_burst_seconds_), 2.0, deadline_seconds_ - now_seconds});
  const double least_seconds = std::min({2 * (now_seconds - busy_until_seconds_), 0.25, most_seconds});
  double spent_seconds = 0;
  double rate = 0;
  do {
    const Burst burst = run_burst(least_seconds - spent_seconds);
    spent_seconds += burst.seconds;
    rate = rate_of(burst);
  } while (group.on_any_rank(spent_seconds <
                             (rate > (1 + tolerance) * steady_rate_ ? most_seconds : least_seconds)));
  rates_.push_back(rate);
}

void SteadyLoad::describe(RankSamples& samples) {
  constexpr double significant_share = 0.05;
  const double rate = summarize(std::exchange(rates_, {})).median_seconds;
  samples.readings.push_back({load_rate_metric, rate});
  if (const double excess = rate / steady_rate_ - 1; excess > significant_share) {
    samples.add_remark(fmt::format("the GPU ran {:.0f}% above its sustained rate", 100 * excess));
  }
}

}  // namespace plumbline
