#pragma once

#include <cstdint>
#include <vector>

#include "workload/schedule/schedule.hpp"

namespace plumbline::inline model {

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
  PipelineShape shape;
  /// The times of all chunks, in the model's order.
  std::vector<PassTimes> chunks;
};

struct TimedAction {
  int64_t stage = 0;
  Action action;
  double start_seconds = 0;
  double end_seconds = 0;
};

/// Plays the schedule out task by task, and returns when each stage's last backward pass ends. Of a very long
/// one, it plays the start and the end, and extends the steady state.
std::vector<double> replay_pipeline(const Pipeline& pipeline);

/// Every task, however many there are.
std::vector<TimedAction> pipeline_timeline(const Pipeline& pipeline);

/// Never above the first stage's end, and without a cost in the micro-batch count.
double pipeline_lower_bound(const Pipeline& pipeline);

}  // namespace plumbline::inline model
