#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "workload/step.hpp"

namespace plumbline::inline training {

/// A pass's result on its way to another stage.
struct Message {
  /// Counts the step's messages, alike on all stages.
  int64_t number = 0;
  int64_t peer_stage = 0;
};

/// What a stage moves between two of its tasks, all at once.
struct StageExchange {
  /// The result of the task before.
  std::optional<Message> send;
  std::vector<Message> receives;
  /// The input of the task after, which this or an earlier exchange receives.
  std::optional<int64_t> needed;
};

int64_t message_count(const Step& step);

/// One before each of the stage's tasks, and one after the last. The stages never deadlock, even if each
/// exchange waits for its peers to reach theirs.
std::vector<StageExchange> plan_exchanges(const Step& step, int64_t stage);

}  // namespace plumbline::inline training
