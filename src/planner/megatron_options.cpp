#include "planner/megatron_options.hpp"

#include "workload/builtin_models.hpp"
#include "workload/model_loader.hpp"

namespace plumbline {

std::vector<Option> planner_job_options() {
  std::vector<Option> options = job_options();
  options.insert(
      options.begin() + 1,
      {"megatron-args", OptionKind::value, "FILE",
       "Take the job from a Megatron-LM launch script (never run), list of arguments or log. Other "
       "options override it, and --set gives its variables and flags"});
  return options;
}

NotedJobRequest read_planner_job(const Arguments& arguments) {
  const auto file = arguments.text("megatron-args");
  return file ? read_megatron_file(*file, arguments) : NotedJobRequest{read_job_request(arguments)};
}

Architecture example_model() {
  const BuiltinModel example = builtin_model("llama-3.1-8b").value();
  return model_of_config(example.config, example.name, example.name, {});
}

}  // namespace plumbline
