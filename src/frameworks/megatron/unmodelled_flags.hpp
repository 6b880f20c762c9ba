#pragma once

#include "frameworks/megatron/settings.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline frameworks {

/// Warns of each unread flag that changes memory or time, and of a script's unknown flags. `request` must
/// have its model.
void note_unmodelled_flags(MegatronSettings& settings, const JobRequest& request);

}  // namespace plumbline::inline frameworks
