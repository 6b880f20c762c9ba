#pragma once

#include "frameworks/config_format.hpp"
#include "workload/engine.hpp"

// Transformers' models under its Trainer, with Accelerate and PEFT. TRL and Axolotl run the same.

namespace plumbline::inline frameworks {

const LayerLibrary& transformers_layers();
/// TRL's and Accelerate's YAML, with DeepSpeed's JSON under that library.
const ConfigFormat& transformers_config();

/// What the Trainer has with any engine, for DeepSpeed to build on.
Engine trainer_engine();
std::optional<std::string> find_trainer_violation(const Job& job);
std::optional<std::string> find_trainer_violation(const Job& job, const UniformLayout& layout);
Framework trainer_framework(std::string name, const LayerLibrary& library, std::vector<Sharding> shardings);

}  // namespace plumbline::inline frameworks
