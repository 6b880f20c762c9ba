#include "planner/plan/own_layout.hpp"

#include "core/ranges.hpp"
#include "core/text.hpp"
#include "planner/mixed/mixed.hpp"

namespace plumbline::inline planner {
namespace {

/// `merged` is the file's layout after the command line's changes.
LayoutSpace command_line_layouts(const Arguments& arguments, const LayoutSpace& merged) {
  Arguments::Values values;
  bool gives_recompute = false;
  for (const Option& option : layout_options()) {
    if (!arguments.has(option.name)) {
      continue;
    }
    // Such an option may make sense only with the file's granularity.
    if (option.name.starts_with("recompute-")) {
      gives_recompute = true;
    } else {
      values[option.name] = arguments.texts(option.name);
    }
  }
  LayoutSpace space = read_layout_space(Arguments(std::move(values), {}));
  if (gives_recompute) {
    space.recompute = merged.recompute;
  }
  // The search does not vary the exchange. The ring is what a file has without the flag, and suits not every
  // model.
  if (merged.context_exchange != ContextExchange::ring) {
    space.context_exchange = merged.context_exchange;
  }
  return space;
}

void free_layout(const Arguments& arguments, PlanRequest& request) {
  JobRequest& job = request.job;
  job.layouts = command_line_layouts(arguments, job.layouts);
  if (job.loss == LossKernel::transformer_engine && !arguments.has("cross-entropy-fusion-impl")) {
    job.loss = LossKernel::native_fusion;
    request.notes.emplace_back("The plans have the native fused loss, since Megatron-LM refuses the file's.");
  }
  job.has_given_loss = job.loss != LossKernel::unfused || arguments.has("no-cross-entropy-loss-fusion") ||
                       arguments.has("loss");
  job.has_given_fp8_weights = job.fp8_weights || arguments.has("no-fp8-param-gather");
  job.keeps_default_switches = lower_case(arguments.text("switches").value_or("")) == "default";
}

/// The defaults of these two follow from the layout, and the comparison needs one job.
void keep_assumed_sizes(const Arguments& arguments, const Problem& own, PlanRequest& request) {
  if (!request.job.devices && request.runs.empty() && !arguments.has("cluster")) {
    request.job.devices = own.cluster.devices;
    request.notes.push_back(fmt::format("The job is taken to have {}; set yours with --gpus.",
                                        counted(own.cluster.devices, "GPU")));
  }
  if (!request.job.global_batch) {
    request.job.global_batch = own.job.global_batch;
    request.notes.push_back(fmt::format(
        "A global batch of {} is assumed; set yours with --global-batch-size.", own.job.global_batch));
  }
}

}  // namespace

SizedResult take_own_layout(const Arguments& arguments, CommandInputs& inputs, PlanRequest& request) {
  PlanRequest as_given = request;
  as_given.job.keeps_default_switches = true;
  // A layout that is given needs no margin.
  read_capacity(arguments, as_given);
  SizedResult own;
  try {
    own.result = answer_for_cluster(Question::prediction, arguments, inputs, std::move(as_given));
    own.devices = own.result->search.plans.front().devices();
    keep_assumed_sizes(arguments, own.result->problem, request);
  } catch (const InputError& error) {
    own.refusal = error.what();
  }
  free_layout(arguments, request);
  return own;
}

void add_own_layout(SizedResult own, PlanAnswer& answer) {
  if (own.result && answer.result.mixed && !own.result->mixed) {
    own = {.refusal = "the profile has several GPU types; name yours with --gpu or --cluster"};
  }
  if (own.result) {
    std::vector<std::string>& notes = answer.result.problem.notes;
    for (const std::string& note : own.result->problem.notes) {
      if (!contains(notes, note)) {
        notes.push_back("Of your own layout: " + note);
      }
    }
  }
  answer.own = std::move(own);
}

}  // namespace plumbline::inline planner
