#pragma once

#include "frameworks/config_format.hpp"

// The parts that all frameworks' sbatch scripts share.

namespace plumbline::inline frameworks {

struct Nodes {
  int64_t count = 1;
  int64_t devices_each = 1;
};

/// The last node may be partly used.
Nodes nodes_of(const Launch& run);
/// Throws InputError if it is.
Nodes whole_nodes(const Launch& run);

/// sbatch has quoting rules of its own, so the name has only characters that need none.
std::string job_name(std::string name);
/// Rounds up to whole steps, so the run may train on slightly more than `tokens`. Throws InputError.
int64_t steps_for(const Job& job, std::optional<double> tokens);

/// The #SBATCH lines, for one task on each node, and the shell's options.
std::string script_header(const Launch& run, std::string_view software, std::optional<int64_t> segment_nodes);
/// Commands that write the files into the folder $CONFIG_DIR, which they make.
std::string file_commands(const Job& job, const std::vector<ConfigFile>& files);

}  // namespace plumbline::inline frameworks
