#pragma once

#include "formats/trace.hpp"
#include "harness/session.hpp"
#include "training/command/trial_request.hpp"

namespace plumbline::inline training {

/// Trains the request's plans on all ranks, and records each beside its prediction. With a `trace`, rank 0
/// adds a track for each of their stages to it.
void run_trials(const TrialRequest& request, Session& session, Trace* trace);

}  // namespace plumbline::inline training
