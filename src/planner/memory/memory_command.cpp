#include "core/cli/program.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "frameworks/megatron/library.hpp"
#include "planner/gpus_command.hpp"
#include "planner/inputs/command_inputs.hpp"
#include "planner/inputs/command_options.hpp"
#include "planner/memory/memory.hpp"
#include "planner/mixed/mixed.hpp"
#include "planner/plan/launch.hpp"
#include "planner/plan/saved_plans.hpp"

namespace plumbline::inline planner {

Command memory_command() {
  std::vector<Option> options = planner_job_options();
  options.insert(options.end(),
                 {{"gpu", OptionKind::value, "NAME",
                   "Say whether the run fits a GPU of the catalogue, such as H100-80GB"},
                  catalogue_option(),
                  {"profiles", OptionKind::list, "FILE.h5",
                   "Say whether the run fits the device that these profiles measured. Their "
                   "model is the default for --model"},
                  run_option(),
                  {"framework", OptionKind::value, "NAME",
                   "The training software: " + join(framework_names(), ", ") + " (default: megatron)"},
                  {"node-gbps", OptionKind::value, "N",
                   "The network bandwidth of a node in Gbit/s. It is accepted as in the "
                   "search, and does not affect memory"},
                  {.name = "detail", .help = "Break each rank down by module"}});
  append_range(options, capacity_options());
  append_range(options, cluster_options());
  options.push_back(save_plan_option());
  return {
      .name = "planner memory",
      .summary =
          "Estimates the peak memory of each pipeline rank of a training run, and says whether that fits "
          "a GPU (exit status 1 if not), and what would make it fit. A degree that is left out is 1.",
      .options = with_answer_options(std::move(options)),
      .examples = {
          "planner memory --model llama-3.1-8b --gpus 16 --tp 2 --pp 4 --gpu H100-80GB",
          "planner memory --model deepseek-v3 --gpus 2048 --pp 16 --ep 64 --layout 'Et|(tt|)*30L' --detail"}};
}

MemoryResult answer_memory(const Arguments& arguments, CommandInputs& inputs) {
  PlanRequest request;
  read_capacity(arguments, request);
  request.job = inputs.job(arguments);
  request.gpu = arguments.text("gpu");
  request.runs = inputs.runs(arguments, false);
  request.framework = read_framework_option(arguments, request.job);
  apply_cluster(arguments, inputs, request);
  if (arguments.has("node-gbps")) {
    inputs.warn({"--node-gbps changes times only, and not memory"});
  }
  // The job is the user's own, so it has no switch that they did not ask for.
  request.job.keeps_default_switches = arguments.choice("switches", {"expert", "default"}) != "expert";
  if (!request.job.keeps_default_switches && !request.gpu && request.runs.empty()) {
    throw InputError("--switches expert depends on the GPU; add --gpu, or give the switches themselves")
        .about({"switches", "gpu"});
  }
  if (std::vector<std::string> ignored;
      arguments.has("framework") &&
      resolve_framework(request.framework, true, ignored).library == &megatron_layers()) {
    inputs.warn({"under this --framework, memory is counted as Megatron-LM's kernels and buffers take it"});
  }
  if (arguments.has("margin") && !request.gpu && !request.device_memory_bytes && request.runs.empty()) {
    throw InputError("--margin needs a GPU to keep it on; add --gpu or --gpu-memory")
        .about({"margin", "gpu", "gpu-memory"});
  }
  if (!request.job.model && request.runs.empty()) {
    request.job.model = example_model();
    inputs.note(fmt::format("there is no --model, so this is an example: {}", request.job.model->name));
  }
  return estimate_memory(request, arguments.has("detail"));
}

ExitStatus run_memory(const Arguments& arguments) {
  const Destinations destinations = answer_destinations(arguments);
  read_catalogue_option(arguments);
  check_plan_destination(arguments);
  LocalInputs inputs;
  const MemoryResult result = answer_memory(arguments, inputs);
  save_plans(arguments, result);
  deliver(to_report(result), destinations);
  return result.fits == false ? ExitStatus::answer_is_no : ExitStatus::done;
}

}  // namespace plumbline::inline planner
