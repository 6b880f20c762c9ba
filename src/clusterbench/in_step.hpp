#pragma once

#include "clusterbench/cold_operands.hpp"
#include "harness/case.hpp"

namespace plumbline {

/// How a step leaves the caches for one of its operations.
struct StepCaches {
  /// Whether the step's working set is larger than the last cache.
  bool outgrown = false;
  ColdOperands cold;
};

/// A CPU's case, timed as a training step meets it: other work has been through the core's own caches since
/// the last call, the cold operands are in no cache at all, and a collective's input is newly written and
/// follows no other call.
Case as_in_step(Case planned, const StepCaches& caches, const DeviceInfo& device);

}  // namespace plumbline
