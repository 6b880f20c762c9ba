#pragma once

#include <cstdint>

#include "workload/operations/kernel.hpp"

namespace plumbline {

/// One pass of one micro-batch through one of a stage's chunks.
struct Task {
  Pass pass = Pass::forward;
  int64_t micro_batch = 0;
  int64_t chunk = 0;

  bool operator==(const Task&) const = default;
};

/// The order of one stage's tasks under 1F1B: it fills the pipeline with forward passes, alternates one
/// forward and one backward pass, and drains. With several chunks, a group of micro-batches goes through each
/// chunk in turn, forward from the first chunk and backward from the last, as in Megatron-LM.
class StageSchedule {
 public:
  /// A `group` of 0 is `stages`.
  StageSchedule(int64_t stage, int64_t stages, int64_t micro_batches, int64_t chunks = 1, int64_t group = 0);

  int64_t size() const { return 2 * passes(); }
  Task operator[](int64_t position) const;

  /// In each direction.
  int64_t passes() const { return micro_batches_ * chunks_; }
  /// The forward passes before they start to alternate with backward ones.
  int64_t warm_up() const { return warm_up_; }
  /// The most passes whose activations the stage holds at once.
  int64_t most_in_flight() const;

  /// A task, and how many in a row of its direction use its chunk, itself included.
  struct Run {
    Task task;
    int64_t length = 0;
  };
  /// `index` counts the passes of one direction.
  Run run_at(Pass pass, int64_t index) const;

  /// Without the whole groups of micro-batches that only repeat the steady state. The stage goes through the
  /// same sets of live passes, so its memory peaks alike.
  StageSchedule shortened() const;

 private:
  int64_t micro_batches_;
  int64_t chunks_;
  int64_t group_;
  int64_t warm_up_;
};

}  // namespace plumbline
