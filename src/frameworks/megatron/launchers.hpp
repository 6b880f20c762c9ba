#pragma once

#include <span>
#include <string>

#include "frameworks/config_format.hpp"
#include "frameworks/megatron/settings.hpp"

// Programs that take flags like Megatron-LM's, but have their own names and defaults for some.

namespace plumbline::inline frameworks {

/// The position of ms-swift's `megatron` or `swift` among a command's words, or their count.
size_t swift_position(std::span<const std::string> words);

/// Tells the launcher from the flags, and from the words from the program's name on.
Launcher launcher_of(std::span<const std::string> program, const MegatronSettings& settings);

/// Rewrites a script's flags as those that make Megatron-LM do the same. Throws InputError for what it
/// cannot.
void restate_for_megatron(MegatronSettings& settings);

/// `swift sft` runs Transformers' Trainer. Throws InputError.
NotedJobRequest read_swift_trainer(MegatronSettings& settings, const Arguments& overrides);

}  // namespace plumbline::inline frameworks
