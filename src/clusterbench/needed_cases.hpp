#pragma once

#include <vector>

#include "harness/case.hpp"
#include "model/cluster.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline::inline clusterbench {

struct NeededCases {
  /// Each key appears once, in the order of the layouts, so that an interrupted run covers whole layouts.
  std::vector<Case> cases;
  /// The number of collectives whose groups do not fit this job. The nearest group is measured instead.
  int64_t approximated_collectives = 0;
};

/// Lists, as cases for these ranks, every operation that estimating these layouts on `target` looks up.
NeededCases needed_cases(const Job& job, const std::vector<UniformLayout>& layouts, const Cluster& target,
                         const std::vector<RankRecord>& ranks, const DeviceInfo& device);

}  // namespace plumbline::inline clusterbench
