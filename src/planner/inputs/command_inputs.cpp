#include "planner/inputs/command_inputs.hpp"

#include <filesystem>

#include "core/cli/program.hpp"
#include "frameworks/megatron/read_job.hpp"
#include "planner/inputs/command_options.hpp"
#include "workload/architecture/builtin_models.hpp"
#include "workload/architecture/model_config.hpp"

namespace plumbline::inline planner {

JobRequest LocalInputs::job(const Arguments& arguments) {
  const std::vector<std::string> files = arguments.texts("config");
  if (arguments.has("megatron-args") && !files.empty()) {
    throw InputError("--config and --megatron-args both give the job; keep one")
        .about({"config", "megatron-args"});
  }
  const auto file = files.empty() ? arguments.text("megatron-args") : files.front();
  NotedJobRequest read = !files.empty() ? read_framework_files(files, arguments)
                         : file         ? read_megatron_file(*file, arguments)
                                        : NotedJobRequest{read_job_request(arguments)};
  if (file && !read.job.devices) {
    read.warnings.push_back(*file +
                            ": it does not give the GPU count, so one is assumed; set yours with --gpus");
  }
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

std::vector<Option> planner_job_options() {
  std::vector<Option> options = job_options();
  options.insert(
      options.begin() + 1,
      {"megatron-args", OptionKind::value, "FILE",
       "Take the job from a Megatron-LM launch script (never run), list of arguments or log. Other "
       "options override it, and --set gives its variables and flags"});
  options.insert(options.begin() + 1, {"config", OptionKind::repeated, "FILE",
                                       "Take the job from a framework's own files, which are never run: "
                                       "torchtitan's recipe (FILE.py:FUNCTION) or "
                                       "TOML, DeepSpeed's JSON, Accelerate's, TRL's or Axolotl's YAML, or a "
                                       "launch script. It may be repeated, and "
                                       "other options override it"});
  return options;
}

bool gives_own_job(const Arguments& arguments) {
  return arguments.has("megatron-args") || arguments.has("config");
}

std::string guessed_count(int64_t devices) {
  return fmt::format(". The GPU count of {} is assumed; set yours with --gpus", devices);
}

Architecture example_model() {
  const BuiltinModel example = builtin_model("llama-3.1-8b").value();
  return model_of_config(example.config, example.name, example.name, {});
}

}  // namespace plumbline::inline planner
