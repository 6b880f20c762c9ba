#pragma once

#include "core/cli/report.hpp"

namespace plumbline::inline planner {

/// The built-in models with their sizes; in JSON, under `models`.
Report list_models();

}  // namespace plumbline::inline planner
