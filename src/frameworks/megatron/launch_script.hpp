#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/megatron/settings.hpp"

namespace plumbline::inline frameworks {

/// The flags that a launch script, or a bare list of arguments, passes to Megatron-LM. The GPUs that it asks
/// for become `world-size` and `gpus-per-node`. Of the `key=value` edits, those that name a variable of the
/// script are used, and taken out of `edits`. Nothing is executed. Throws InputError.
MegatronSettings read_launch_script(std::string_view text, const std::filesystem::path& file,
                                    std::vector<std::string>& edits);

}  // namespace plumbline::inline frameworks
