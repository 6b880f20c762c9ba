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

/// A variable that those arguments need set or, without a value, unset.
struct EnvironmentSetting {
  std::string name;
  std::optional<std::string> value;
};
std::vector<EnvironmentSetting> megatron_environment(const Job& job, const UniformLayout& layout);
/// The line of a shell script that makes it.
std::string to_command(const EnvironmentSetting& setting);

/// The model's settings that those arguments do not express, by their config keys where they have any.
std::vector<std::string> untranslated_settings(const Architecture& model);
/// The model that the arguments describe, which lacks those settings.
Architecture as_megatron_trains(const Architecture& model);

}  // namespace plumbline::inline frameworks
