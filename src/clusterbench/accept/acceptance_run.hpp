#pragma once

#include "clusterbench/accept/request.hpp"
#include "harness/session.hpp"

namespace plumbline::inline clusterbench {

/// Runs the checks, from single devices up to the whole job, and keeps the run's verdict up to date. Every
/// rank calls it. Rank 0 evaluates the results and tells the others what to retest.
void run_acceptance(const AcceptRequest& request, Session& session);

}  // namespace plumbline::inline clusterbench
