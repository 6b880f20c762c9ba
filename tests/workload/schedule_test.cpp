#include "workload/schedule/schedule.hpp"

#include <gmock/gmock.h>

#include <utility>

#include "support/plain_schedule.hpp"

namespace plumbline {
namespace {

std::vector<Task> tasks_of(const StageSchedule& schedule) {
  std::vector<Task> tasks;
  tasks.reserve(schedule.size());
  for (int64_t position = 0; position < schedule.size(); ++position) {
    tasks.push_back(schedule[position]);
  }
  return tasks;
}

TEST(InterleavedSchedule, FourStagesOfTwoChunksHoldWhatMegatronsDo) {
  std::vector<int64_t> passes;
  std::vector<int64_t> of_first_chunk;
  for (int64_t stage = 0; stage < 4; ++stage) {
    const StageSchedule schedule(stage, 4, 16, 2);
    passes.push_back(schedule.most_in_flight());
    int64_t live = 0;
    int64_t& most = of_first_chunk.emplace_back();
    for (const Task& task : tasks_of(schedule)) {
      const int64_t change = task.pass == Pass::forward ? 1 : -1;
      live += task.chunk == 0 ? change : 0;
      most = std::max(most, live);
    }
  }
  EXPECT_THAT(passes, testing::ElementsAre(11, 9, 7, 5));
  EXPECT_THAT(of_first_chunk, testing::ElementsAre(8, 8, 7, 5));
}

TEST(InterleavedSchedule, MatchesAPlainListOfTasks) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const PipelineShape shape = random_pipeline(random);
    for (int64_t stage = 0; stage < shape.stages; ++stage) {
      ASSERT_TRUE(tasks_of(shape.schedule(stage)) == plain_schedule(shape, stage)) << trial << " " << stage;
    }
  }
}

TEST(InterleavedSchedule, NoStageWaitsForEver) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 200; ++trial) {
    const PipelineShape shape = random_pipeline(random);
    const int64_t depth = shape.stages * shape.chunks;
    // Each micro-batch goes down the model's chunks and back, one step after the other.
    std::vector<int64_t> steps_taken(shape.micro_batches);
    std::vector<int64_t> positions(shape.stages);
    for (bool moved = true; std::exchange(moved, false);) {
      for (int64_t stage = 0; stage < shape.stages; ++stage) {
        const StageSchedule schedule = shape.schedule(stage);
        for (int64_t& position = positions[stage]; position < schedule.size(); ++position) {
          const Task task = schedule[position];
          const int64_t place = task.chunk * shape.stages + stage;
          if (steps_taken[task.micro_batch] != (task.pass == Pass::forward ? place : 2 * depth - 1 - place)) {
            break;
          }
          ++steps_taken[task.micro_batch];
          moved = true;
        }
      }
    }
    EXPECT_THAT(steps_taken, testing::Each(2 * depth)) << trial;
  }
}

}  // namespace
}  // namespace plumbline
