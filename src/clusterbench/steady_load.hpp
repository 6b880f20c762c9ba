#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "harness/case.hpp"
#include "harness/sampling.hpp"

namespace plumbline {

/// The metric that holds the background load's FLOP/s just before a row's samples.
constexpr const char* load_rate_metric = "load_flops_per_second";

/// A square GEMM whose operands are large enough to flush the device's cache.
Case load_case(DataType type, const DeviceInfo& device);

struct SteadyState {
  double flops_per_second = 0;
  /// The highest rate of any burst, which is what a short benchmark may report.
  double brief_flops_per_second = 0;
  double seconds = 0;
  bool has_settled = false;
};

/// A GPU boosts its clock while it has power to spare, which in training it does not. This runs a GEMM on its
/// own stream for most of the time between samples, and infers the clock from that GEMM's rate.
class SteadyLoad : public BackgroundLoad {
 public:
  /// After `limit_seconds`, it no longer compensates for idle gaps.
  SteadyLoad(const Case& gemm, Device& device, double limit_seconds);

  /// Runs until the rate has settled on all ranks, which call this together, or for `most_seconds`.
  SteadyState settle(HostGroup& group, double most_seconds, const std::function<void()>& on_progress);
  /// Waits for what is still queued.
  void finish() { stream_->synchronize(); }

  void cover_gap() override;
  void restore(HostGroup& group) override;
  void describe(RankSamples& samples) override;

 private:
  struct Burst {
    int64_t calls = 0;
    double seconds = 0;
  };

  /// Returns the number of calls.
  int64_t queue_calls(double seconds);
  Burst run_burst(double seconds);
  double rate_of(const Burst& burst) const;

  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Timer> timer_;
  std::unique_ptr<TimedWork> gemm_;
  double call_flops_;
  /// The time of one call in the latest burst.
  double call_seconds_ = forever_seconds;
  double steady_rate_ = 0;
  /// These three are time points on the host's clock.
  double deadline_seconds_;
  double last_burst_seconds_ = 0;
  double busy_until_seconds_ = 0;
  /// The load's rate before each sample of the current case.
  std::vector<double> rates_;
};

}  // namespace plumbline
