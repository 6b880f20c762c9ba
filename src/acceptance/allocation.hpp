#pragma once

#include <functional>
#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline {

/// What a job was given, and so what its verdict is taken to cover. 0 is unknown.
struct Allocation {
  int64_t nodes = 0;
  int64_t tasks = 0;
  /// Who says so.
  std::string source;
};

/// `variable` gives the environment's value for a name, or null.
Allocation read_allocation(const std::function<const char*(const char*)>& variable);

/// A gap if the ranks are fewer, or on fewer nodes, than were allocated. Nothing if the allocation is
/// unknown.
std::vector<Finding> judge_allocation(const Allocation& allocation, const std::vector<RankRecord>& ranks);

/// The number of different hosts.
int64_t host_count(const std::vector<RankRecord>& ranks);

}  // namespace plumbline
