#pragma once

#include <variant>

#include "metis/model/cost.hpp"

namespace plumbline::inline metis {

using GivenMetisPlan = std::variant<MetisPlan, UniformMetisPlan>;

/// Reads one plan, or the first plan of `planner metis --json`. Throws InputError.
GivenMetisPlan read_metis_plan(const std::string& file, const MetisProblem& problem, bool homogeneous);

}  // namespace plumbline::inline metis
