#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "backend/host_group.hpp"
#include "core/clock.hpp"
#include "harness/rank_samples.hpp"
#include "harness/timed_work.hpp"

namespace plumbline {

/// Every sample of every rank is kept.
constexpr int64_t most_fixed_samples = 10'000'000;

/// Other work, which keeps a device as busy as it is in use. It never runs beside a timed call.
class BackgroundLoad {
 public:
  virtual ~BackgroundLoad() = default;
  /// Queues a little of it, for a moment in which the host has no work for the device.
  virtual void cover_gap() = 0;
  /// Runs it until the device is back in its busy state, and waits for it. The group calls this together.
  virtual void restore(HostGroup& group) = 0;
  /// Adds what state the device was in for the samples since the last such call.
  virtual void describe(RankSamples& samples) = 0;
};

struct SamplingRule {
  /// Where given, exactly these counts.
  std::optional<int64_t> fixed_samples;
  std::optional<int64_t> fixed_warm_up_calls;
  bool check = true;

  double warm_up_seconds = 0.01;
  /// Sampling ends once the median is known to this share, but not before both minimums.
  double tolerance = 0.01;
  int64_t converged_samples = 10;
  double converged_seconds = 0.02;
  /// Otherwise it ends at either limit, though with three samples at least.
  double limit_seconds = 1;
  int64_t limit_samples = 2000;
  /// A lower limit, for work that has also had `converged_seconds`.
  int64_t usual_samples = most_fixed_samples;
  /// Past this, one sample has to do.
  double deadline_seconds = forever_seconds;

  /// Where given, a sample is this many calls back to back, with one wait at their end.
  std::optional<int64_t> queued_calls;
  /// Checked calls after the timed ones, each on new data. The first call of all is round 0.
  int64_t later_checks = 0;

  /// Where given, a sample's calls are recorded once and replayed this often, on a device that can.
  std::optional<int64_t> replays;

  /// If there is one, it runs before every sample.
  BackgroundLoad* load = nullptr;

  /// The calls that even the slowest work gets.
  int64_t least_calls() const;
};

/// Why sampling ends after these samples; nothing if it goes on.
std::optional<std::string> stop_reason(const SamplingRule& rule, const std::vector<double>& seconds,
                                       double elapsed_seconds);

struct SamplingContext {
  HostGroup& group;
  Stream& stream;
  Timer& timer;
  /// Called between samples, to show that the work has not hung.
  std::function<void()> on_progress;
  /// Called after the barrier that starts a sample; may be empty.
  std::function<void()> on_start;
  /// For its sensors; may be null.
  Device* device = nullptr;
};

/// The one timing loop, which all ranks of the group call together: check, warm up, then time samples that
/// each start after an untimed barrier.
RankSamples sample(TimedWork& work, const SamplingRule& rule, const SamplingContext& context);

}  // namespace plumbline
