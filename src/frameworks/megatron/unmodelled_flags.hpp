#pragma once

#include "frameworks/megatron/settings.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline frameworks {

/// Notes each unread flag that changes memory or time. Of a script, it also notes those that are not known.
/// `request` is what was read, with its model.
void note_unmodelled_flags(MegatronSettings& settings, const JobRequest& request);

}  // namespace plumbline::inline frameworks
