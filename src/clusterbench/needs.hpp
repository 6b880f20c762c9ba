#pragma once

#include <vector>

#include "harness/case.hpp"
#include "model/cluster.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline {

struct Needs {
  /// Each key once, in the order of the layouts, so that a run that is cut short leaves whole layouts priced.
  std::vector<Case> cases;
  /// Collectives whose groups are larger than the world. The nearest group is measured, if there is one.
  int64_t approximated_collectives = 0;
};

/// Everything that pricing these layouts on `target` asks for, as cases for the ranks at hand.
Needs needed_cases(const Job& job, const std::vector<UniformLayout>& layouts, const Cluster& target,
                   const std::vector<RankRecord>& ranks, const DeviceInfo& device);

}  // namespace plumbline
