#pragma once

#include <optional>
#include <string>
#include <vector>

#include "workload/architecture/architecture.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline::inline frameworks {

/// Megatron-LM's arguments for the model, the batch and the layout, one shell word each. The job's loss
/// must not be Transformer Engine's.
std::vector<std::string> megatron_arguments(const Job& job, const UniformLayout& layout);

/// An environment variable that the arguments need. Without a value, it must be unset.
struct EnvironmentSetting {
  std::string name;
  std::optional<std::string> value;
};
std::vector<EnvironmentSetting> megatron_environment(const Job& job, const UniformLayout& layout);
/// Returns the shell line that applies the setting.
std::string to_command(const EnvironmentSetting& setting);

/// Lists the model's settings that Megatron-LM's arguments cannot express, by config key where there is one.
std::vector<std::string> untranslated_settings(const Architecture& model);
/// Returns the model that the arguments describe, which lacks the untranslated settings.
Architecture as_megatron_trains(const Architecture& model);

}  // namespace plumbline::inline frameworks
