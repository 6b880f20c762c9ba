#pragma once

#include <string>
#include <vector>

#include "model/timing/operations/estimator.hpp"
#include "planner/inputs/problem.hpp"
#include "planner/plan/time_limit.hpp"

// Changes to what is trained, and to where its state lives, that save memory whatever the layout.

namespace plumbline::inline planner {

struct LeanerJob {
  std::vector<std::string> options;
  /// What it costs, in words.
  std::string cost;
  Job job;
};

/// Lists those that the job's library has, with the mildest first.
std::vector<LeanerJob> leaner_jobs(const Job& job);

struct FittingJob {
  LeanerJob change;
  /// The memory that a layout which fits needs, with its overhead.
  int64_t needed_bytes = 0;
};

/// Lists the leaner jobs for which some layout of the problem fits.
std::vector<FittingJob> fitting_jobs(const Problem& problem, Estimator& estimator, const TimeLimit& limit);

}  // namespace plumbline::inline planner
