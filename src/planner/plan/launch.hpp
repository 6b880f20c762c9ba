#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/arguments.hpp"
#include "core/json/json.hpp"
#include "frameworks/framework.hpp"
#include "hardware/catalogue.hpp"
#include "workload/layout/layout.hpp"

// An answer's arguments must train exactly the job that it estimated, and Megatron-LM must accept them.

namespace plumbline::inline planner {

/// How far Megatron-LM's arguments can express the estimated job.
struct Translation {
  /// The settings of the requested model that have no argument.
  std::vector<std::string> untranslated;
  /// If it is set, it says why no arguments train the estimated job, and none are printed.
  std::optional<std::string> obstacle;
};

/// Under Megatron-LM itself, replaces the job's model with the one that its arguments train. Other software
/// may have what they lack, so there the model stays. Adds what the user should know to `notes`.
Translation translate(Job& job, const Framework& framework, const std::optional<GpuSpec>& gpu,
                      std::vector<std::string>& notes);

/// Says why Megatron-LM cannot run a layout that is valid under another framework, if that is so.
std::optional<std::string> find_layout_obstacle(Job job, const UniformLayout& layout);

/// Reads --framework. Other software may be named, but a misspelling of a known name is refused.
std::optional<std::string> read_framework_option(const Arguments& arguments);

/// Throws InputError unless a job script would train the model that was asked for.
void check_scriptable(const Job& job, const Translation& translation);

/// Throws InputError if the job has a setting that must not be planned with.
void check_launchable(const Job& job);

/// `megatron_args` and `megatron_environment`, which are empty without a layout.
Json launch_json(const Job& job, const std::optional<UniformLayout>& layout);
/// Returns the same as text. Lines end in backslashes, so that the arguments can be pasted into a script.
std::string launch_text(const std::string& subject, const Job& job, const UniformLayout& layout);

}  // namespace plumbline::inline planner
