#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "workload/step.hpp"

namespace plumbline::inline training {

/// A pass's result on its way to another stage.
struct Message {
  /// Identifies the message within the step. All stages use the same numbers.
  int64_t number = 0;
  int64_t peer_stage = 0;
};

/// The transfers that a stage posts together between two of its actions.
struct StageExchange {
  /// The output of the previous action.
  std::optional<Message> send;
  std::vector<Message> receives;
  /// The input of the next action, which this or an earlier exchange receives.
  std::optional<int64_t> needed;
};

int64_t message_count(const Step& step);

/// Returns one exchange before each of the stage's actions, and one after the last. The stages never
/// deadlock, even if every exchange blocks until its peers reach theirs.
std::vector<StageExchange> plan_exchanges(const Step& step, int64_t stage);

}  // namespace plumbline::inline training
