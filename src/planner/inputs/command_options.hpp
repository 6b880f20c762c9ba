#pragma once

#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "profile/records.hpp"

// What the planner's commands have in common.

namespace plumbline::inline planner {

/// Appends --json and --output.
std::vector<Option> with_answer_options(std::vector<Option> options);
/// Throws InputError for a profile, and for a file that cannot be written.
Destinations answer_destinations(const Arguments& arguments);

Option run_option();
/// Returns the runs that --run selects, and prints the files' warnings.
std::vector<Run> read_profiles(const std::vector<std::string>& files, const Arguments& arguments);

void print_warnings(const std::vector<std::string>& warnings);

}  // namespace plumbline::inline planner
