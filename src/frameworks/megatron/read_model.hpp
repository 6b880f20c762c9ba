#pragma once

#include "frameworks/megatron/settings.hpp"
#include "workload/architecture/architecture.hpp"

namespace plumbline::inline frameworks {

/// The model that Megatron-LM builds from these flags and its own defaults. Throws InputError, naming the
/// flag, for one that is no plain transformer.
Architecture read_megatron_model(MegatronSettings& settings);

/// Marks the flags that describe a model as read, for a run whose model is given another way.
void ignore_model_flags(MegatronSettings& settings);

}  // namespace plumbline::inline frameworks
