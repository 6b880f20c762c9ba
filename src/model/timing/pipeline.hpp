#pragma once

#include <cstdint>
#include <vector>

#include "workload/schedule/schedule.hpp"

namespace plumbline {

/// One micro-batch in one chunk.
struct PassTimes {
  /// They include a transfer that occupies the sender.
  double forward_seconds = 0;
  double backward_seconds = 0;
  /// How long the result of each is on its way, while the sender goes on.
  double forward_delay_seconds = 0;
  double backward_delay_seconds = 0;
};

struct Pipeline {
  /// In the model's order: chunk c of stage s is number c * stages + s.
  std::vector<PassTimes> chunks;
  int64_t stages = 1;
  int64_t micro_batches = 1;
  int64_t interleave_group = 0;

  int64_t chunks_per_stage() const { return std::ssize(chunks) / stages; }
  int64_t tasks() const { return 2 * std::ssize(chunks) * micro_batches; }
};

struct TimedTask {
  int64_t stage = 0;
  Task task;
  double start_seconds = 0;
  double end_seconds = 0;
};

/// Plays the schedule out task by task, and returns when each stage's last backward pass ends. Of a very long
/// one, it plays the start and the end, and extends the steady state.
std::vector<double> replay_pipeline(const Pipeline& pipeline);

/// Every task, however many there are.
std::vector<TimedTask> pipeline_timeline(const Pipeline& pipeline);

/// Never above the first stage's end, and without a cost in the micro-batch count.
double pipeline_lower_bound(const Pipeline& pipeline);

}  // namespace plumbline
