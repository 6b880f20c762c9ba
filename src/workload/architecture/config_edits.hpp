#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "core/json/json.hpp"
#include "workload/architecture/architecture.hpp"

namespace plumbline::inline workload {

/// The key and the value of one `--set key=value`. Throws InputError.
std::pair<std::string, std::string> split_edit(const std::string& edit);

/// The model that `read` finds in `config` after the edits. A key may be a path, such as rope_scaling.factor.
/// Throws InputError, naming the key, for an edit that no value would give an effect.
Architecture read_edited_config(const Json& config, const std::vector<std::string>& edits,
                                const std::function<Architecture(const Json&)>& read);

}  // namespace plumbline::inline workload
