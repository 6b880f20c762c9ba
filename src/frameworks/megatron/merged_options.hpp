#pragma once

#include "core/cli/arguments.hpp"
#include "frameworks/megatron/settings.hpp"

namespace plumbline::inline frameworks {

/// The flags for the batch, the layout and the number formats as job_options(), beneath those that the user
/// gave. The options that name or change a model are left out. Throws InputError.
Arguments merged_options(MegatronSettings& settings, const Arguments& overrides);

}  // namespace plumbline::inline frameworks
