#pragma once

#include <algorithm>
#include <random>
#include <vector>

#include "workload/schedule/schedule.hpp"

namespace plumbline {

struct PipelineShape {
  int64_t stages = 1;
  int64_t micro_batches = 1;
  int64_t chunks = 1;
  int64_t group = 1;

  StageSchedule schedule(int64_t stage) const { return {stage, stages, micro_batches, chunks, group}; }
};

/// One that Megatron-LM accepts.
inline PipelineShape random_pipeline(std::mt19937& random) {
  const auto between = [&](int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random() % (most - least + 1));
  };
  PipelineShape shape{.stages = between(1, 6), .micro_batches = between(1, 12)};
  shape.chunks = shape.stages > 1 ? between(1, 4) : 1;
  shape.group = shape.stages + between(0, 1) * between(1, 4);
  if (shape.chunks > 1) {
    shape.micro_batches = shape.group * between(1, 7) + between(0, 1) * between(shape.stages, shape.group);
  }
  return shape;
}

/// A stage's tasks, written out one by one.
inline std::vector<Task> plain_schedule(const PipelineShape& shape, int64_t stage) {
  std::vector<Task> forward;
  std::vector<Task> backward;
  for (int64_t first = 0; first < shape.micro_batches; first += shape.group) {
    for (int64_t chunk = 0; chunk < shape.chunks; ++chunk) {
      for (int64_t batch = first; batch < std::min(first + shape.group, shape.micro_batches); ++batch) {
        forward.push_back({Pass::forward, batch, chunk});
        backward.push_back({Pass::backward, batch, shape.chunks - 1 - chunk});
      }
    }
  }
  const int64_t later_stages = shape.stages - stage - 1;
  const int64_t lead = shape.chunks == 1 ? later_stages : 2 * later_stages + (shape.chunks - 1) * shape.group;
  std::vector<Task> tasks;
  for (int64_t index = 0; index < std::ssize(forward) + lead; ++index) {
    if (index < std::ssize(forward)) {
      tasks.push_back(forward[index]);
    }
    if (index >= lead) {
      tasks.push_back(backward[index - lead]);
    }
  }
  return tasks;
}

}  // namespace plumbline
