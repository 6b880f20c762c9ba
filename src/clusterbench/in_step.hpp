#pragma once

#include "clusterbench/cold_operands.hpp"
#include "harness/case.hpp"

namespace plumbline {

/// A CPU's case, timed as a training step meets it: other work has been through the core's own caches since
/// the last call, the cold operands are in no cache at all, and a collective's input is newly written and
/// follows no other call.
Case as_in_step(Case planned, ColdOperands cold, bool step_outgrows_cache);

}  // namespace plumbline
