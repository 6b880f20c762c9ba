#include "planner/plan/plan.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/counts.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "model/search/choices.hpp"
#include "model/search/leanest.hpp"
#include "planner/inputs/assumptions.hpp"
#include "planner/inputs/megatron_options.hpp"
#include "planner/plan/conflicts.hpp"
#include "planner/runs/calibrate.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline planner {
namespace {

std::vector<UsedRun> runs_behind(const std::vector<Plan>& plans, const std::vector<Run>& runs) {
  std::set<std::string> ids;
  for (const Plan& listed : plans) {
    for (const OperationShare& operation : listed.time.operations) {
      ids.insert(operation.estimate.run);
    }
  }
  std::vector<UsedRun> used;
  for (const Run& run : runs) {
    if (ids.contains(run.id)) {
      used.push_back({run.id, is_imported(run) ? run.source : run.program, run.state});
    }
  }
  return used;
}

void note_shared_cpus(const Plan& best, std::vector<std::string>& notes) {
  double share = 0;
  for (const OperationShare& operation : best.time.operations) {
    share += operation.estimate.oversubscribed ? operation.share : 0;
  }
  if (share > 0.01) {
    notes.push_back(fmt::format(
        "{} of plan 1 was timed on CPUs that other ranks or programs also used, and includes waiting "
        "for them. Profile again on an idle machine.",
        format_percent(share)));
  }
}

/// Each caveat is noted once, for the best plan that it affects, since it may be why that plan lost.
void note_caveats(const std::vector<Plan>& plans, std::vector<std::string>& notes) {
  std::set<std::string> noted{""};
  for (size_t index = 0; index < plans.size(); ++index) {
    std::map<std::string, double> shares;
    for (const OperationShare& operation : plans[index].time.operations) {
      shares[operation.estimate.caveat] += operation.share;
    }
    for (const auto& [caveat, share] : shares) {
      if (share > 0.001 && noted.insert(caveat).second) {
        notes.push_back(fmt::format("{} of plan {} {}.", format_percent(share), index + 1, caveat));
      }
    }
  }
}

void note_assumed_nodes(const PlanRequest& request, Problem& problem) {
  if (!request.job.devices && request.runs.empty()) {
    problem.notes.push_back(fmt::format("The job is taken to have {}; set yours with --gpus.",
                                        counted(problem.cluster.devices, "GPU")));
  }
}

PlanResult start_result(const PlanRequest& request) {
  PlanResult result{.problem = resolve_problem(request), .budget = request.budget};
  Problem& problem = result.problem;
  const Job& job = problem.job;
  result.parameters = parameter_count(job.model);
  result.translation = translate(problem.job, problem.framework, problem.cluster.gpu, problem.notes);
  result.model_flops = model_flops(job);
  note_assumed_nodes(request, problem);
  for (const Calibration& calibration : request.calibrations) {
    if (calibration.framework == problem.framework.name) {
      problem.notes.push_back(summary(calibration));
    }
  }
  if (problem.cluster.is_gpu && !problem.framework.is_memory_validated) {
    problem.notes.emplace_back(
        "Memory is Megatron-LM's. Other software may need far more: nanotron's published runs hold up to 1.9 "
        "times as much.");
  }
  if (job.model.has_experts() && job.routing_imbalance == 1) {
    problem.notes.emplace_back(
        "Times are for even routing, which a run does not have at first; see --routing-imbalance.");
  }
  return result;
}

void finish_result(PlanResult& result, StepModel& model, const PlanRequest& request) {
  const std::vector<Plan>& plans = result.search.plans;
  result.peak_flops_per_second = model.estimator().peak_flops_per_second(model.job().precision);
  result.runs = runs_behind(plans, request.runs);
  result.estimator = model.estimator();
  if (!plans.empty()) {
    result.estimated = model.estimate(model.outline(plans.front().layout));
    if (plans.front().layout.sharding >= Sharding::gradients &&
        !result.problem.framework.is_zero_3_validated) {
      result.problem.notes.emplace_back(
          "ZeRO-2 and ZeRO-3 have been validated against runs of PyTorch's FSDP only, and for time only; "
          "--zero 1 "
          "leaves them out.");
    }
    note_shared_cpus(plans.front(), result.problem.notes);
    note_conflicts(plans, result.problem.notes);
    note_caveats(plans, result.problem.notes);
    std::ranges::move(
        assumed_links(plans, result.problem.cluster, request.node_network_bytes_per_second.has_value()),
        std::back_inserter(result.problem.notes));
  }
}

}  // namespace

bool PlanResult::fits() const { return !leanest; }

double PlanResult::tokens_per_second(const Plan& plan) const {
  return static_cast<double>(problem.job.global_batch) * static_cast<double>(problem.job.sequence) /
         plan.time.seconds;
}

PlanResult plan(const PlanRequest& request) {
  PlanResult result = start_result(request);
  Problem& problem = result.problem;
  check_launchable(problem.job);
  Estimator estimator(problem.cluster, request.runs);
  StepModel model(problem.job, estimator, problem.framework);
  try {
    result.search = search_plans(model, problem.layouts, {request.plan_count, request.search_seconds});
  } catch (const InputError& error) {
    throw InputError("{}{}", error.what(), request.job.devices ? "" : guessed_count(problem.cluster.devices))
        .about(error.options());
  }
  if (result.search.ran_out_of_time) {
    problem.notes.emplace_back(
        "The search ran out of time, so faster plans may exist; raise --time-limit, or fix more options.");
  }
  const std::string& unestimated = result.search.unestimated_reason;
  if (result.search.plans.empty()) {
    result.leanest = leanest_layout(model, problem.layouts);
    if (!result.leanest) {
      Choices(problem.job, problem.layouts, problem.framework).refuse();
    }
    if (result.leanest->required_bytes <= problem.cluster.memory_bytes) {
      throw InputError("no layout can be estimated: {}", unestimated);
    }
    result.on_more_devices = fewest_devices(model, problem.layouts);
  } else if (!unestimated.empty()) {
    problem.notes.push_back(
        fmt::format("Some layouts could not be estimated, and may be faster: {}.", unestimated));
  }
  finish_result(result, model, request);
  return result;
}

PlanResult predict(const PlanRequest& request) {
  PlanResult result = start_result(request);
  const Problem& problem = result.problem;
  const UniformLayout layout = given_layout(problem.job, problem.layouts, problem.framework);
  if (const auto violation = find_violation(problem.job, layout)) {
    throw InputError("{}{}", *violation, request.job.devices ? "" : guessed_count(layout.devices))
        .about(options_at_fault(problem.job, layout));
  }
  Estimator estimator(problem.cluster, request.runs);
  StepModel model(problem.job, estimator, problem.framework);
  result.is_prediction = true;
  result.search.plans = {predict_layout(model, layout)};
  const Cluster& cluster = problem.cluster;
  const FitCheck advised(model.blocks(), {cluster.is_gpu, cluster.overhead_bytes}, cluster.memory_bytes,
                         request.advised_margin);
  if (result.search.plans.front().required_bytes > cluster.memory_bytes) {
    result.leanest = result.search.plans.front();
  } else if (const auto note = tight_fit_note(advised, problem.job, layout)) {
    result.problem.notes.push_back(*note);
  }
  finish_result(result, model, request);
  return result;
}

std::vector<SizedResult> compare_sizes(PlanRequest request, const std::vector<int64_t>& device_counts) {
  request.plan_count = 1;
  const bool assumes_batch = !request.job.global_batch;
  if (assumes_batch) {
    int64_t common = 1;
    for (const int64_t devices : device_counts) {
      common = std::min(std::lcm(common, devices), largest_batch);
    }
    request.job.global_batch =
        round_up(default_global_batch(std::ranges::max(device_counts), true, request.job.layouts), common);
  }
  std::vector<SizedResult> sizes;
  std::vector<std::string> first_options;
  for (const int64_t devices : std::set(device_counts.begin(), device_counts.end())) {
    request.job.devices = devices;
    try {
      sizes.push_back({devices, plan(request)});
      if (assumes_batch) {
        sizes.back().result->problem.notes.push_back(
            fmt::format("A global batch of {} is assumed for every size; set yours with --global-batch-size.",
                        *request.job.global_batch));
      }
    } catch (const InputError& error) {
      first_options = sizes.empty() ? error.options() : first_options;
      sizes.push_back({devices, std::nullopt, error.what()});
    }
  }
  if (std::ranges::none_of(sizes, [](const SizedResult& size) { return size.result.has_value(); })) {
    throw InputError("{}", sizes.front().refusal).about(first_options);
  }
  return sizes;
}

const PlanResult& fastest_of(const std::vector<SizedResult>& sizes) {
  const auto merit = [](const SizedResult& size) {
    const bool fits = size.result && size.result->fits();
    return std::tuple(size.result.has_value(),
                      fits ? size.result->tokens_per_second(size.result->search.plans.front()) : 0,
                      size.devices);
  };
  return *std::ranges::max_element(sizes, {}, merit)->result;
}

Trial fitting_trial(const PlanResult& result, int64_t devices) {
  const Cluster& cluster = result.problem.cluster;
  const auto trial_on = [&](int64_t count) {
    return shrink_job(result.problem.job, result.search.plans.front().layout, cluster.devices_per_node,
                      count);
  };
  const auto needed_bytes = [&](const Trial& trial) {
    BlockCache cache(trial.job.model);
    return FitCheck(cache, {cluster.is_gpu, cluster.overhead_bytes}, cluster.memory_bytes)
        .needed_bytes(trial.job, trial.layout);
  };
  Trial trial = trial_on(devices);
  if (needed_bytes(trial) <= cluster.memory_bytes) {
    return trial;
  }
  // This ends at the job itself, which fits.
  int64_t more = 2 * devices;
  while (needed_bytes(trial_on(more)) > cluster.memory_bytes) {
    more *= 2;
  }
  throw InputError(
      "a trial on {} would need {} of a GPU's {}, since fewer replicas share the state; use --shrink-to {}",
      counted(devices, "GPU"), format_bytes(needed_bytes(trial)), format_bytes(cluster.memory_bytes),
      trial_on(more).layout.devices);
}

Trace trace_of(const PlanResult& result) {
  constexpr int64_t most_actions = 2'000'000;
  const EstimatedStep& estimated = result.estimated;
  if (estimated.pipeline.shape.action_count() > most_actions) {
    throw InputError("--trace would hold {} passes, and takes up to {}; use a smaller --global-batch-size",
                     format_count(estimated.pipeline.shape.action_count()), format_count(most_actions));
  }
  const bool is_interleaved = estimated.pipeline.shape.chunks > 1;
  const double stretch = estimated.straggler_factor;
  Trace trace{.title = "Predicted step of " + result.problem.job.model.name};
  std::vector<double> end_seconds(estimated.pipeline.shape.stages);
  for (const auto& [stage, action, start, end] : pipeline_timeline(estimated.pipeline)) {
    trace.spans.push_back({static_cast<size_t>(stage), action_name(action, is_interleaved),
                           std::string(to_string(action.pass)), start * stretch, (end - start) * stretch});
    end_seconds[stage] = end * stretch;
  }
  const double update_start_seconds = result.search.plans.front().time.seconds - estimated.update_seconds;
  for (size_t stage = 0; stage < end_seconds.size(); ++stage) {
    trace.tracks.push_back(fmt::format("stage {}", stage + 1));
    const double reduction_seconds =
        std::min(estimated.reduction_seconds[stage] * stretch, update_start_seconds - end_seconds[stage]);
    if (reduction_seconds > 0) {
      trace.spans.push_back({stage, "gradient reduction", "update", end_seconds[stage], reduction_seconds});
    }
    trace.spans.push_back(
        {stage, "optimizer and weight gather", "update", update_start_seconds, estimated.update_seconds});
  }
  return trace;
}

}  // namespace plumbline::inline planner
