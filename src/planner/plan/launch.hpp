#pragma once

#include <optional>
#include <string>
#include <vector>

#include "frameworks/config_format.hpp"
#include "frameworks/megatron/library.hpp"

// An answer's configuration must train exactly the job that it estimated, and the framework must accept it.

namespace plumbline::inline planner {

/// Translates the job into the framework's configuration, which may change its model. Adds what the user
/// should know to `notes`.
Translation translate(Job& job, const Framework& framework, const std::optional<GpuSpec>& gpu,
                      std::vector<std::string>& notes);

/// Narrows a job's translation to one plan, whose layout may be an obstacle of its own.
Translation for_plan(Translation translation, const Job& job, const UniformLayout& layout);

/// Reads --framework, whose default is that of the job's configuration. Other software may be named, but a
/// misspelling of a known name is refused.
std::optional<std::string> read_framework_option(const Arguments& arguments, const JobRequest& job = {});

/// Throws InputError unless what `option` writes would train the model that was asked for.
void check_scriptable(const Job& job, const Translation& translation, const std::string& option);

/// A plan's configuration as JSON keys, with `megatron_obstacle` to say why they are empty, if they are.
Json launch_json(const Job& job, const std::optional<UniformLayout>& layout, const Translation& translation);
/// Returns the same as text.
std::string launch_text(const std::string& subject, const Job& job, const UniformLayout& layout,
                        const Translation& translation);

}  // namespace plumbline::inline planner
