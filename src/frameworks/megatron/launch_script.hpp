#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "frameworks/megatron/settings.hpp"

namespace plumbline::inline frameworks {

/// Reads the flags that a launch script, or a bare argument list, passes to Megatron-LM, without executing
/// anything. The GPUs that it requests become `world-size` and `gpus-per-node`. Each `key=value` edit that
/// names a variable of the script is applied and removed from `edits`. Throws InputError.
MegatronSettings read_launch_script(std::string_view text, const std::filesystem::path& file,
                                    std::vector<std::string>& edits);

}  // namespace plumbline::inline frameworks
