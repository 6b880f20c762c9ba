#include "collectives/overlap.hpp"

#include <fmt/core.h>

#include <utility>

#include "collectives/collective_case.hpp"
#include "collectives/exchange.hpp"
#include "compute/kernel_case.hpp"
#include "core/clock.hpp"
#include "core/counts.hpp"
#include "harness/summary.hpp"
#include "profile/results/results.hpp"

namespace plumbline::inline collectives {
namespace {

/// All three cases use this class, so that they differ only in the side that is left out.
class OverlapWork : public TimedWork {
 public:
  OverlapWork(const std::optional<Traffic>& traffic, const std::optional<Computation>& computation,
              const CaseContext& context)
      : stream_(context.stream), compute_timer_(context.device.create_timer()) {
    if (traffic) {
      exchange_.emplace(*traffic, context);
    }
    if (computation) {
      kernel_ = kernel_case(computation->kernel, context.device.info()).prepare(context);
      repeats_ = computation->repeats;
    }
  }

  void run() override {
    const Stopwatch since_start;
    request_ = exchange_ ? exchange_->start() : nullptr;
    bool is_pending = request_ != nullptr;
    compute_timer_->start(stream_);
    for (int64_t repeat = 0; repeat < repeats_; ++repeat) {
      kernel_->run();
      // MPI moves data only inside its own calls.
      if (request_ && request_->done() && std::exchange(is_pending, false)) {
        communication_seconds_ = since_start.seconds();
      }
    }
    compute_timer_->stop(stream_);
    if (is_pending) {
      request_->join(stream_);
      communication_seconds_ = since_start.seconds();
    }
  }

  bool may_be_batched() const override { return false; }

  std::vector<double> phase_seconds() override {
    return exchange_ && kernel_ ? std::vector{request_->device_seconds().value_or(communication_seconds_),
                                              compute_timer_->elapsed_seconds()}
                                : std::vector<double>();
  }

  void refill(int64_t round) override {
    if (exchange_) {
      exchange_->refill(round);
    }
  }

  std::optional<std::string> find_error() override {
    const auto error = exchange_ ? exchange_->find_error() : std::nullopt;
    return error || !kernel_ ? error : kernel_->find_error();
  }

  std::string caveat() const override { return exchange_ ? exchange_->caveat() : ""; }

 private:
  Stream& stream_;
  std::unique_ptr<Timer> compute_timer_;
  std::optional<Exchange> exchange_;
  std::unique_ptr<TimedWork> kernel_;
  std::unique_ptr<Request> request_;
  int64_t repeats_ = 0;
  double communication_seconds_ = 0;
};

auto preparer(const std::optional<Traffic>& traffic, const std::optional<Computation>& computation) {
  return [traffic, computation](const CaseContext& context) {
    return std::make_unique<OverlapWork>(traffic, computation, context);
  };
}

/// The run's last five rows are each side alone, both together, and each side's own time when together.
void add_overlap(Run& run, size_t together, int64_t polls) {
  const std::vector<Measurement>& rows = run.measurements;
  if (rows.size() == together + 3 && together >= 2) {
    const auto position = static_cast<int64_t>(together);
    run.overlaps.push_back({position - 2, position - 1, position, rows[together + 1].time.median_seconds,
                            rows[together + 2].time.median_seconds, polls});
    const OverlapFigures figures = overlap_figures(run, run.overlaps.back());
    for (const auto& [name, value] : {std::pair{"hidden_share", figures.hidden_share},
                                      {"communication_slowdown_ratio", figures.communication_slowdown},
                                      {"compute_slowdown_ratio", figures.compute_slowdown}}) {
      run.metrics.push_back({.measurement = position, .name = name, .value = value});
    }
  }
}

}  // namespace

Case computation_case(const Computation& computation, GroupPlacement group, const DeviceInfo& device) {
  Case planned = kernel_case(computation.kernel, device);
  Measurement& record = planned.record;
  mark_as_composite(record, "repeated_" + record.key.operation);
  add_to_variant(record, fmt::format("repeats={}", computation.repeats));
  record.key.group = group;
  record.flops = checked_product({record.flops, computation.repeats});
  record.bytes = 0;
  record.pass.clear();
  planned.prepare = preparer(std::nullopt, computation);
  return planned;
}

std::array<Case, 3> overlap_cases(const Traffic& traffic, const Computation& computation,
                                  GroupPlacement group, const DeviceInfo& device) {
  Case communication = traffic_case(traffic, group, device.name);
  const Case compute = computation_case(computation, group, device);
  Case both = communication;
  const std::string name = communication.record.name;
  mark_as_composite(communication.record, name + "_started");
  communication.prepare = preparer(traffic, std::nullopt);

  mark_as_composite(both.record, name + "+" + compute.record.name);
  add_to_variant(both.record, compute.record.key.shape + " " + compute.record.key.variant);
  both.record.flops = compute.record.flops;
  both.memory_bytes = checked_sum({both.memory_bytes, compute.memory_bytes});
  both.prepare = preparer(traffic, computation);
  std::vector<Measurement> phases{communication.record, compute.record};
  mark_as_composite(phases[0], name + "_overlapped");
  mark_as_composite(phases[1], compute.record.name + "_overlapped");
  both.summarize = [phases](const auto&... results) { return summarize_phases(phases, results...); };
  both.annotate = [polls = computation.repeats](Run& run, size_t first_row) {
    add_overlap(run, first_row, polls);
  };
  return {communication, compute, both};
}

}  // namespace plumbline::inline collectives
