#pragma once

#include <string>
#include <vector>

#include "core/cli/table.hpp"
#include "core/json/json.hpp"
#include "profile/records.hpp"

// An acceptance run's answer in each form, all from what the profile holds.

namespace plumbline {

/// Slurm's names of the nodes without which a job meets no suspect. For a link, that is one of its ends.
std::vector<std::string> nodes_to_exclude(const Run& run);

/// For an operator to read and run.
std::vector<std::string> drain_commands(const Run& run);

Table checks_table(const Run& run);

/// "fail, with 1 suspect".
std::string verdict_text(const Run& run);

std::string acceptance_text(const Run& run);

/// Adds verdict, suspects, exclude, commands, checks and slow_readings.
void add_acceptance_json(const Run& run, Json& document);

/// A failed check is a failure, and one not measured is skipped. An incomplete run also has an error.
std::string junit_xml(const Run& run);

}  // namespace plumbline
