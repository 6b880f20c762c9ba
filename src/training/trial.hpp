#pragma once

#include <cstddef>

#include "formats/trace.hpp"
#include "harness/session.hpp"
#include "training/trial_request.hpp"

namespace plumbline {

/// Trains one of the request's plans on all ranks, and records it beside its prediction. With a `trace`, rank
/// 0 adds a track for each stage to it.
void run_trial(const TrialRequest& request, size_t index, Session& session, Trace* trace);

}  // namespace plumbline
