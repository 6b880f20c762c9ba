#include "planner/inputs/command_inputs.hpp"

#include <filesystem>

#include "core/cli/program.hpp"
#include "planner/inputs/command_options.hpp"
#include "planner/inputs/megatron_options.hpp"

namespace plumbline::inline planner {

JobRequest LocalInputs::job(const Arguments& arguments) {
  NotedJobRequest read = read_planner_job(arguments);
  warn(read.warnings);
  return std::move(read.job);
}

std::vector<GpuGroup> LocalInputs::cluster(const Arguments& arguments) {
  return read_cluster_file(arguments.text("cluster").value(), arguments.text("hostfile"));
}

std::vector<Run> LocalInputs::runs(const Arguments& arguments, bool or_default) {
  std::vector<std::string> files = arguments.texts("profiles");
  if (std::error_code ignored;
      or_default && files.empty() && std::filesystem::exists(default_profile_name, ignored)) {
    files.emplace_back(default_profile_name);
    note(fmt::format("reading {}, since neither --profiles nor --gpu was given", default_profile_name));
  }
  return read_profiles(files, arguments);
}

void LocalInputs::note(const std::string& line) { print_note("planner: " + line); }

void LocalInputs::warn(const std::vector<std::string>& warnings) { print_warnings(warnings); }

}  // namespace plumbline::inline planner
