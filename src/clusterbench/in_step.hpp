#pragma once

#include "clusterbench/cold_operands.hpp"
#include "harness/case.hpp"

namespace plumbline::inline clusterbench {

/// The state in which a training step leaves the caches for one of its operations.
struct StepCaches {
  /// Whether the step's working set is larger than the last-level cache.
  bool outgrown = false;
  ColdOperands cold;
};

/// Times a CPU case under the conditions of a training step. Other work has passed through the core's private
/// caches, the cold operands are in no cache, and a collective's input has just been written.
Case as_in_step(Case planned, const StepCaches& caches, const DeviceInfo& device);

}  // namespace plumbline::inline clusterbench
