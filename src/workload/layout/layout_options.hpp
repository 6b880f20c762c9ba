#pragma once

#include <vector>

#include "core/cli/options.hpp"
#include "workload/layout/layout_space.hpp"

// The part of job_options() that gives a layout.

namespace plumbline::inline workload {

std::vector<Option> layout_options();
LayoutSpace read_layout_space(const Arguments& arguments);

}  // namespace plumbline::inline workload
