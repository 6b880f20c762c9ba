#include "core/program.hpp"
#include "core/units.hpp"
#include "planner/command_options.hpp"
#include "planner/gpus_command.hpp"
#include "planner/megatron_options.hpp"
#include "planner/memory.hpp"
#include "planner/mixed_command.hpp"
#include "planner/saved_plans.hpp"

namespace plumbline {
namespace {

/// A bare 80 is far more likely to mean gigabytes than bytes, so it is refused.
std::optional<int64_t> read_size(const Arguments& arguments, const char* name, bool may_be_zero) {
  const auto text = arguments.text(name);
  if (!text) {
    return std::nullopt;
  }
  const std::optional<int64_t> bytes = to_size_bytes(*text);
  if (!bytes || (*bytes == 0 ? !may_be_zero : *bytes < mebibyte)) {
    throw InputError("--{} takes a size of at least 1M with its unit, such as {}, not '{}'", name,
                     may_be_zero ? "6G, or 0" : "80G", *text);
  }
  return bytes;
}

}  // namespace

Command memory_command() {
  std::vector<Option> options = planner_job_options();
  options.insert(
      options.end(),
      {{"gpu", OptionKind::value, "NAME",
        "Say whether the run fits a GPU of the catalogue, such as H100-80GB"},
       catalogue_option(),
       {"gpu-memory", OptionKind::value, "SIZE", "Or one with this much, such as 80G"},
       {"profiles", OptionKind::list, "FILE.h5",
        "Or the device that a profile measured, by default with its model"},
       run_option(),
       {"framework", OptionKind::value, "NAME", "As in the search; memory does not depend on it"},
       {"node-gbps", OptionKind::value, "N", "Likewise"},
       {"overhead", OptionKind::value, "SIZE",
        "What a GPU holds beside state and activations (default: the kernels' buffers, plus 4G for the CUDA "
        "context, NCCL and the libraries)"},
       {.name = "detail", .help = "Break each rank down by module"}});
  for (Option& option : cluster_options()) {
    options.push_back(std::move(option));
  }
  options.push_back(save_plan_option());
  return {
      .name = "planner memory",
      .summary =
          "Says what each pipeline rank of a Megatron-LM run holds at its peak, whether that fits a GPU "
          "(exit status 1 if not), and what would make it fit. A degree that is left out is 1.",
      .options = with_answer_options(std::move(options)),
      .examples = {
          "planner memory --model llama-3.1-8b --gpus 16 --tp 2 --pp 4 --gpu H100-80GB",
          "planner memory --model deepseek-v3 --gpus 2048 --pp 16 --ep 64 --layout 'Et|(tt|)*30L' --detail"}};
}

MemoryRequest read_memory_request(const Arguments& arguments, CommandInputs& inputs) {
  MemoryRequest request{.job = inputs.job(arguments),
                        .gpu = arguments.text("gpu"),
                        .device_memory_bytes = read_size(arguments, "gpu-memory", false),
                        .runs = inputs.runs(arguments, false),
                        .overhead_bytes = read_size(arguments, "overhead", true),
                        .detail = arguments.has("detail")};
  apply_cluster(arguments, inputs, request);
  for (const char* name : {"framework", "node-gbps"}) {
    if (arguments.has(name)) {
      inputs.warn({fmt::format("--{} changes times only; this is the memory of a Megatron-LM run", name)});
    }
  }
  if (!request.job.model && request.runs.empty()) {
    request.job.model = example_model();
    inputs.note(fmt::format("there is no --model, so this is an example: {}", request.job.model->name));
  }
  return request;
}

ExitStatus run_memory(const std::vector<std::string>& words) {
  const Command command = memory_command();
  const Arguments arguments = parse_arguments(command, words);
  if (answered_help_or_version(command, arguments)) {
    return ExitStatus::done;
  }
  const Destinations destinations = answer_destinations(arguments);
  read_catalogue_option(arguments);
  check_plan_destination(arguments);
  LocalInputs inputs;
  const MemoryResult result = estimate_memory(read_memory_request(arguments, inputs));
  save_plans(arguments, result);
  deliver(to_report(result), destinations);
  return result.fits == false ? ExitStatus::answer_is_no : ExitStatus::done;
}

}  // namespace plumbline
