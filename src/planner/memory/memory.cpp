#include "planner/memory/memory.hpp"

#include <algorithm>
#include <numeric>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "planner/inputs/assumptions.hpp"
#include "planner/inputs/command_inputs.hpp"
#include "planner/plan/launch.hpp"
#include "planner/plan/model_notes.hpp"

namespace plumbline::inline planner {
namespace {

/// Resolves the job and the device as the search does. The batch and the GPU count are set later, from the
/// layout.
Problem settled_problem(const PlanRequest& request) {
  JobRequest wanted = request.job;
  wanted.global_batch = 1;
  wanted.devices = wanted.devices_per_node = std::nullopt;
  wanted.layouts = {.recompute = request.job.layouts.recompute};
  if (request.gpu || !request.runs.empty()) {
    return resolve_problem(
        {.job = std::move(wanted), .gpu = request.gpu, .runs = request.runs, .framework = request.framework});
  }
  if (!wanted.model) {
    throw InputError("there is no model to size; pass --model").about({"model"});
  }
  constexpr int64_t usual_node_devices = 8;
  Problem problem{.cluster = {{.is_gpu = true, .devices = usual_node_devices}}};
  problem.framework =
      release_for(resolve_framework(request.framework, true, problem.notes), wanted, problem.notes);
  problem.job = resolve_job(wanted, problem.cluster, *problem.framework.library, problem.notes);
  return problem;
}

/// The smallest device count that the degrees divide and that fills a node.
int64_t default_devices(const UniformLayout& layout, int64_t node_devices) {
  const int64_t dense = checked_product({layout.tp, layout.cp});
  const int64_t expert = checked_product({layout.expert_tp(), layout.ep});
  return round_up(node_devices, checked_product({dense / std::gcd(dense, expert), expert, layout.pp}));
}

void fill_blanks(const JobRequest& wanted, int64_t node_devices, MemoryResult& result) {
  UniformLayout& layout = result.layout;
  layout.devices = wanted.devices.value_or(default_devices(layout, node_devices));
  if (!wanted.devices) {
    result.notes.push_back(fmt::format("The job is taken to have {}; set yours with --gpus.",
                                       counted(layout.devices, result.reserve.is_gpu ? "GPU" : "device")));
  }
  // This is enough for every rank to reach 1F1B's steady state, whose peak more micro-batches do not raise.
  const int64_t micro_batches = 4 * std::max(layout.pp, layout.interleave_group);
  result.job.global_batch = wanted.global_batch.value_or(
      checked_product({micro_batches, layout.micro_batch, std::max<int64_t>(layout.dp(), 1)}));
  if (!wanted.global_batch && result.job.library->engine != nullptr && layout.pp == 1) {
    result.notes.emplace_back(
        "Gradients are taken to be accumulated. A step of one micro-batch needs less; set yours with "
        "--global-batch-size.");
  } else if (!wanted.global_batch && !layout.has_default_schedule()) {
    result.notes.push_back(
        fmt::format("A global batch of {} is assumed, and under {} memory may grow with it; set yours with "
                    "--global-batch-size.",
                    result.job.global_batch, layout.schedule_name()));
  } else if (!wanted.global_batch && layout.pp > 1) {
    result.notes.emplace_back(
        "The global batch is taken to fill the pipeline; a smaller --global-batch-size may need less.");
  }
}

void note_doubts(MemoryResult& result) {
  const Job& job = result.job;
  if (job.model.has_experts()) {
    if (const double worst = most_routing_imbalance(job.model.experts, result.layout.ep);
        job.routing_imbalance > worst) {
      result.notes.push_back(
          fmt::format("With EP {}, no rank can receive over {:g} times the mean, so that imbalance is used.",
                      result.layout.ep, worst));
    }
    if (job.routing_imbalance == 1 && result.layout.ep > 1) {
      result.notes.emplace_back(
          "Routing is taken as even, which it is not early in training; see --routing-imbalance.");
    }
  }
  if (job.library->engine != nullptr) {
    if (job.precision == DataType::fp8 || job.fine_tuning.is_quantised || job.optimizer_offload > 0 ||
        result.layout.pp > 1 || job.optimizer_kind != OptimizerKind::adam ||
        job.kernels == LayerKernels::liger || job.loss == LossKernel::liger ||
        !job.model.other_mixers.empty()) {
      result.notes.emplace_back(
          "fp8, QLoRA, offload, 8-bit optimizers, Liger, pipelines and hybrid layers follow from their "
          "sources, and "
          "have not been validated against PyTorch's own count.");
    }
    return;
  }
  if (job.precision == DataType::fp8 || result.layout.sharding >= Sharding::gradients ||
      job.optimizer.precision_aware) {
    result.notes.emplace_back(
        "fp8, ZeRO-2, ZeRO-3 and the precision-aware optimizer have not been validated against measured "
        "runs.");
  }
  if (result.layout.tuning != Tuning() || result.layout.overlaps.expert_exchange ||
      job.optimizer_kind != OptimizerKind::adam || job.optimizer_offload > 0 || job.capacity.factor > 0) {
    result.notes.emplace_back(
        "The memory of DeepEP, HybridEP, their overlap, CUDA graphs, offload, Muon and capacity factors "
        "follows from their sources, and has not been validated against measured peaks.");
  }
}

/// Gives the job and the layout the switches that the search would.
void set_as_an_expert(PlanRequest request, const Framework& framework, MemoryResult& result) {
  request.job.devices = result.layout.devices;
  LayoutSpace space = request.job.layouts;
  std::vector<std::string> repeated_notes;
  offer_switches(request.job, resolve_machine(request, repeated_notes), framework, result.job, space);
  set_switches(result.job, space, framework, result.layout);
}

void judge_fit(const PlanRequest& request, MemoryResult& result, BlockCache& cache) {
  const int64_t capacity_bytes = *result.device_memory_bytes;
  const FitCheck check(cache, result.reserve, capacity_bytes, request.margin);
  const FitCheck advised(cache, result.reserve, capacity_bytes, request.advised_margin);
  result.kept_free_bytes = request.margin.free_bytes(capacity_bytes);
  result.fits = check.fits(result.job, result.layout);
  if (!*result.fits) {
    result.remedies = find_remedies(result.job, result.layout, advised, request.job);
    if (!result.has_remedy()) {
      result.remedies = find_remedies(result.job, result.layout, check, request.job);
      if (result.has_remedy()) {
        result.notes.emplace_back(
            "No single change leaves the margin that the search would, so those below fit narrowly.");
      }
    }
  } else if (const auto note = tight_fit_note(advised, result.job, result.layout)) {
    result.notes.push_back(*note);
  }
  if (result.layout.ep > 1) {
    result.survived_imbalance = survived_imbalance(result.job, result.layout, check);
  }
}

}  // namespace

size_t MemoryResult::fullest_rank() const {
  const auto needed_bytes = [](const RankMemory& rank) { return rank.need.needed_bytes(); };
  return std::ranges::max_element(ranks, {}, needed_bytes) - ranks.begin();
}

MemoryResult estimate_memory(const PlanRequest& request, bool detail) {
  const Problem problem = settled_problem(request);
  const Cluster& cluster = problem.cluster;
  MemoryResult result{
      .job = problem.job,
      .layout =
          fixed_layout(problem.job.model, with_defaults(problem.job, request.job.layouts, problem.framework)),
      .parameters = parameter_count(problem.job.model, problem.job.mtp_layers),
      .reserve = {cluster.is_gpu, request.overhead_bytes},
      .detail = detail,
      .notes = problem.notes,
      .device = cluster.device,
      .device_memory_bytes = request.device_memory_bytes};
  if (!result.device_memory_bytes && cluster.memory_bytes > 0) {
    result.device_memory_bytes = cluster.memory_bytes;
  }
  Job& job = result.job;
  translate(job, problem.framework, std::nullopt, result.notes);
  append_range(result.notes, framework_notes(problem, false));
  result.framework = problem.framework.name;
  if (job.library->engine != nullptr) {
    // Its overlaps cost memory, and a file need not ask for them.
    set_switches(job, request.job.layouts, problem.framework, result.layout);
  }
  check_schedule(request.job.layouts, problem.framework, result.layout);
  fill_blanks(request.job, request.job.devices_per_node.value_or(cluster.devices), result);
  if (!request.job.keeps_default_switches) {
    set_as_an_expert(request, problem.framework, result);
  }
  if (const auto violation = find_violation(job, result.layout)) {
    throw InputError("{}{}", *violation, request.job.devices ? "" : guessed_count(result.layout.devices))
        .about(options_at_fault(job, result.layout));
  }

  BlockCache cache(job.model);
  const Step step = outline_step(job, to_stages(job, result.layout), cache);
  result.micro_batches = step.micro_batches;
  for (const RankNeed& need : rank_needs(job, step, result.reserve)) {
    const int64_t stage = std::ssize(result.ranks);
    result.ranks.push_back(
        {step.layout.stages[stage], step.stages[stage].parameters, need, break_down(job, step, stage)});
  }
  note_doubts(result);
  if (result.device_memory_bytes) {
    judge_fit(request, result, cache);
    result.fits = verdict_on_fit(problem, *result.fits);
    if (!problem.framework.is_memory_modelled) {
      result.remedies.clear();
    }
  }
  return result;
}

}  // namespace plumbline::inline planner
