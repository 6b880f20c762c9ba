#pragma once

#include "core/cli/arguments.hpp"
#include "frameworks/megatron/settings.hpp"

namespace plumbline::inline frameworks {

/// Translates the flags for the batch, the layout and the number formats into job_options(). The user's
/// `overrides` win. Options that name or change a model are left out. Throws InputError.
Arguments merged_options(MegatronSettings& settings, const Arguments& overrides);

}  // namespace plumbline::inline frameworks
