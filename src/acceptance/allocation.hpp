#pragma once

#include <functional>
#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline::inline acceptance {

/// The nodes and tasks that the job was allocated, which the verdict must cover. 0 means unknown.
struct Allocation {
  int64_t nodes = 0;
  int64_t tasks = 0;
  /// Where the counts come from, for messages.
  std::string source;
};

/// `variable` looks up an environment variable, and returns null if it is unset.
Allocation read_allocation(const std::function<const char*(const char*)>& variable);

/// The check is `not_measured` if the launch has fewer ranks or nodes than were allocated. There is no
/// finding if the allocation is unknown.
std::vector<Finding> judge_allocation(const Allocation& allocation, const std::vector<RankRecord>& ranks);

}  // namespace plumbline::inline acceptance
