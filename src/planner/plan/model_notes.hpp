#pragma once

#include <string>
#include <vector>

#include "core/json/json.hpp"
#include "planner/inputs/problem.hpp"
#include "workload/architecture/architecture.hpp"

namespace plumbline::inline planner {

/// Says what the answer takes a vision tower to do, and which parts other kernels stand in for.
std::vector<std::string> model_notes(const Architecture& model);

/// The same for programs: the keys that an answer's JSON has about the tower and the stand-ins.
Json model_notes_json(const Architecture& model);

/// Says what is trained and how, such as "LoRA of rank 16" and "8-bit Adam", for what is not the default.
std::vector<std::string> training_phrases(const Job& job);
/// The same as keys of an answer.
Json training_json(const Job& job);

/// Says how far the framework's memory and time can be trusted.
std::vector<std::string> framework_notes(const Problem& problem, bool has_times = true);
/// Whether a run fits. It is absent where the framework's memory is not modelled and the estimate fits, since
/// the run may then need far more.
std::optional<bool> verdict_on_fit(const Problem& problem, bool estimate_fits);

}  // namespace plumbline::inline planner
