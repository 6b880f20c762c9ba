#include "frameworks/config/slurm_job.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline::inline frameworks {

Nodes nodes_of(const Launch& run) {
  const int64_t each = std::min(run.devices_per_node, run.layout.devices);
  return {ceil_div(run.layout.devices, each), each};
}

Nodes whole_nodes(const Launch& run) {
  const Nodes nodes = nodes_of(run);
  if (run.layout.devices % nodes.devices_each != 0) {
    throw InputError(
        "a job script needs the same GPUs on every node, and {} do not fill nodes of {}; use --gpus {}",
        run.layout.devices, nodes.devices_each, nodes.count * nodes.devices_each);
  }
  return nodes;
}

std::string job_name(std::string name) {
  constexpr size_t longest = 64;
  name.resize(std::min(name.size(), longest));
  std::replace_if(
      name.begin(), name.end(),
      [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '-'; }, '_');
  return name.empty() || std::isalnum(static_cast<unsigned char>(name[0])) == 0 ? "model" + name : name;
}

int64_t steps_for(const Job& job, std::optional<double> tokens) {
  constexpr int64_t steps_of_a_trial = 1000;
  const double step_tokens = static_cast<double>(job.global_batch) * static_cast<double>(job.sequence);
  const double steps = tokens ? std::ceil(*tokens / step_tokens) : steps_of_a_trial;
  if (steps > std::numeric_limits<int32_t>::max()) {
    throw InputError("--tokens {:g} is {:g} steps of this batch; use a larger --global-batch-size", *tokens,
                     steps);
  }
  return static_cast<int64_t>(steps);
}

std::string script_header(const Launch& run, std::string_view software,
                          std::optional<int64_t> segment_nodes) {
  const Nodes nodes = whole_nodes(run);
  return fmt::format(R"script(#!/bin/bash
#SBATCH --job-name={}
#SBATCH --nodes={}{}
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node={}
#SBATCH --exclusive
# Trains {} with {}.
set -euo pipefail

)script",
                     job_name(run.job.model.name), nodes.count,
                     segment_nodes ? fmt::format("\n#SBATCH --segment={}", *segment_nodes) : "",
                     nodes.devices_each, summary(run.job.model), software);
}

std::string file_commands(const Job& job, const std::vector<ConfigFile>& files) {
  std::string commands = fmt::format(
      "# Every node must see this folder.\nCONFIG_DIR=${{CONFIG_DIR:-$PWD/{}-${{SLURM_JOB_ID:-config}}}}\n"
      "mkdir -p \"$CONFIG_DIR\"\n",
      job_name(job.model.name));
  // Users' text is in the files only inside quoted strings of one line, so no line of theirs ends the
  // document.
  for (const auto& [name, text] : files) {
    commands += fmt::format("\ncat > \"$CONFIG_DIR/{}\" <<'END_OF_FILE'\n{}END_OF_FILE\n", name, text);
  }
  return commands;
}

}  // namespace plumbline::inline frameworks
