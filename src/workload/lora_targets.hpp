#pragma once

#include <string>
#include <vector>

#include "workload/job.hpp"

// The names by which frameworks choose the linear layers that LoRA adapts.

namespace plumbline::inline workload {

constexpr const char* all_linear = "all-linear";

struct LoraTarget {
  std::string name;
  Projections projections;
  bool is_in_all_linear = true;
};

/// The names of the model's linear layers in Transformers, with what PEFT 0.22 adapts for each.
std::vector<LoraTarget> peft_targets(const Architecture& model);

/// Turns the names of --lora-targets into projections. Throws InputError for one that the model lacks.
Projections resolve_lora_targets(const Job& job, const std::vector<std::string>& names);
/// Inverts that for a configuration. It gives `all-linear` only where PEFT accepts that.
std::vector<std::string> lora_target_names(const Job& job);

}  // namespace plumbline::inline workload
