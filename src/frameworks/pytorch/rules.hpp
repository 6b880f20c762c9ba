#pragma once

#include <optional>
#include <span>
#include <string>

#include "workload/layout/layout.hpp"

namespace plumbline::inline frameworks {

/// A switch that a library lacks, or a combination that it refuses.
struct Refusal {
  bool applies = false;
  /// What it lacks, as in "--optimizer muon", and what to do about it.
  const char* what = "";
  const char* remedy = "leave it out";
};

/// Returns the first refusal that applies, as a sentence about the job's library.
std::optional<std::string> first_refusal(const Job& job, std::initializer_list<Refusal> refusals);

/// These find Megatron-LM's switches, which no library with an Engine has.
std::optional<std::string> find_megatron_switch(const Job& job);
std::optional<std::string> find_megatron_switch(const Job& job, const UniformLayout& layout);

}  // namespace plumbline::inline frameworks
