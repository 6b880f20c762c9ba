#include "clusterbench/in_step.hpp"

#include <algorithm>

#include "backend/cpu/host_caches.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline clusterbench {
namespace {

/// Each thread copies this much, which touches more than the private caches of today's cores.
constexpr int64_t sweep_bytes = 2 * mebibyte;

/// In a step, computation comes before a collective. Right after a barrier, a rank that is still inside it
/// receives its peer's first message early, and Open MPI's TCP transport then serialises the two directions.
constexpr double network_pause_seconds = 500e-6;

class InStepWork : public WrappedWork {
 public:
  InStepWork(std::unique_ptr<TimedWork> work, const CaseContext& context, ColdOperands cold,
             int64_t half_bytes, bool pauses)
      : WrappedWork(std::move(work)),
        context_(context),
        cold_(cold),
        pauses_(pauses),
        half_bytes_(half_bytes),
        scratch_(context.device.memory().allocate(2 * half_bytes_)) {
    context.device.fill_bytes(context.stream, scratch_.data(), 1, scratch_.bytes());
  }

  bool needs_set_up() const override { return true; }
  void set_up() override {
    if (half_bytes_ > 0) {
      context_.device.copy(context_.stream, scratch_.data(), scratch_.at(half_bytes_), half_bytes_);
      work_->refill(0);
    }
    const std::vector<const Buffer*> buffers = work_->buffers();
    for (size_t index = 0; index < buffers.size(); ++index) {
      if (cold_[index]) {
        cpu::evict_from_caches(buffers[index]->data(), buffers[index]->bytes());
      }
    }
  }
  double pause_seconds() const override { return pauses_ ? network_pause_seconds : 0; }

 private:
  CaseContext context_;
  ColdOperands cold_;
  bool pauses_;
  int64_t half_bytes_;
  Buffer scratch_;
};

int64_t half_sweep_bytes(int64_t work_bytes, bool sweeps_last_cache, const DeviceInfo& device) {
  // Larger work sweeps the caches itself.
  if (work_bytes > 16 * sweep_bytes) {
    return 0;
  }
  return std::max(sweep_bytes * device.threads, sweeps_last_cache ? device.cache_bytes / 2 : 0);
}

}  // namespace

Case as_in_step(Case planned, const StepCaches& caches, const DeviceInfo& device) {
  planned.record.key.timing_mode = in_step_timing;
  const bool pauses = planned.record.key.group.nodes > 1;
  // A collective also touches MPI's buffers and the page tables, which cannot be evicted by address. With
  // those cached, a small one takes two thirds of its time in a step. Between nodes the network dominates,
  // and a rate limiter would turn the long flush into credit for the next message.
  const bool sweeps_last_cache = caches.outgrown && planned.runs_on_groups() && !pauses;
  const int64_t half_bytes = half_sweep_bytes(planned.memory_bytes, sweeps_last_cache, device);
  // Work this large evicts its own operands, and also pays for writing back what the last call left.
  const bool is_large = planned.memory_bytes > 2 * device.cache_bytes;
  const ColdOperands cold = is_large ? ColdOperands() : caches.cold;
  planned.memory_bytes += 2 * half_bytes;
  planned.prepare = [=, prepare = planned.prepare](const CaseContext& context) {
    return std::make_unique<InStepWork>(prepare(context), context, cold, half_bytes, pauses);
  };
  return planned;
}

}  // namespace plumbline::inline clusterbench
