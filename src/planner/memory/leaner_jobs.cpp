#include "planner/memory/leaner_jobs.hpp"

#include "core/text.hpp"
#include "model/search/leanest.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline planner {
namespace {

constexpr int64_t usual_lora_rank = 16;

void add_lora(Job& job) {
  job.fine_tuning.lora_rank = usual_lora_rank;
  job.fine_tuning.lora_targets = resolve_lora_targets(job, {});
  job.model.vision.is_frozen = job.model.vision.is_frozen || job.model.vision.has_images();
}

}  // namespace

std::vector<LeanerJob> leaner_jobs(const Job& job) {
  std::vector<LeanerJob> all;
  const bool has_engine = job.library->engine != nullptr;
  const auto add = [&](const char* options, const char* cost, const auto& change) {
    Job changed = job;
    change(changed);
    if (changed != job && !find_violation(changed)) {
      all.push_back({split(options, ' '), cost, std::move(changed)});
    }
  };
  if (job.library == &native_layers) {
    add("--lora-rank 16", "only adapters are trained", add_lora);
    return job.fine_tuning.has_lora() ? std::vector<LeanerJob>() : all;
  }
  if (has_engine && job.loss == LossKernel::unfused) {
    add("--loss chunked", "nothing: the loss keeps its value", [](Job& other) {
      JobRequest request{
          .engine = {other.fp32_weights, other.kernels, 0, other.offloads_weights, other.defers_reduction}};
      request.fused_attention = other.fused_attention;
      request.half_gradients = other.half_gradients;
      request.fp8_recipe = other.fp8_recipe;
      other.loss = LossKernel::chunked;
      other.library->engine->set_defaults(request, other);
    });
  }
  add("--no-defer-grad-reduce", "gradients reduced for every micro-batch",
      [](Job& other) { other.defers_reduction = false; });
  if (job.optimizer_kind == OptimizerKind::adam && job.optimizer.first_moment == DataType::fp32) {
    add("--use-precision-aware-optimizer --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16",
        "Adam's moments in 16 bits",
        [](Job& other) { other.optimizer = {true, other.optimizer.master, DataType::bf16, DataType::bf16}; });
    add("--optimizer adam8bit", "Adam's moments in 8 bits", [&](Job& other) {
      if (has_engine) {
        other.optimizer_kind = OptimizerKind::adam8bit;
      } else {
        other.optimizer = {true, other.optimizer.master, DataType::fp8, DataType::fp8};
      }
    });
  }
  add("--optimizer-cpu-offload", "the CPU updates the weights, which is slow and needs host memory",
      [&](Job& other) {
        other.optimizer_offload = 1;
        other.optimizer.precision_aware = other.optimizer.precision_aware || !has_engine;
        other.offloads_weights = other.offloads_weights || (has_engine && job.library->engine->is_fsdp);
      });
  if (has_engine && !job.library->engine->is_fsdp) {
    add("--offload-weights", "weights cross PCIe in every pass, and the CPU updates them", [](Job& other) {
      other.optimizer_offload = 1;
      other.offloads_weights = true;
    });
  }
  // PEFT's frozen weights are in 16 bits.
  const bool has_peft = has_engine && job.library->engine->merges_expert_adapters;
  if (!job.fine_tuning.has_lora()) {
    add(has_peft && job.fp32_weights ? "--lora-rank 16 --weights-dtype bf16" : "--lora-rank 16",
        "only adapters are trained", [&](Job& other) {
          add_lora(other);
          other.fp32_weights = other.fp32_weights && !has_peft;
        });
  }
  add(fmt::format("{}--qlora{}", job.fine_tuning.has_lora() ? "" : "--lora-rank 16 ",
                  job.fp32_weights ? " --weights-dtype bf16" : "")
          .c_str(),
      "only adapters are trained, over 4-bit weights", [](Job& other) {
        if (!other.fine_tuning.has_lora()) {
          add_lora(other);
        }
        other.fine_tuning.is_quantised = true;
        other.fp32_weights = false;
      });
  return all;
}

std::vector<FittingJob> fitting_jobs(const Problem& problem, Estimator& estimator, const TimeLimit& limit) {
  std::vector<FittingJob> fitting;
  for (LeanerJob& change : leaner_jobs(problem.job)) {
    if (limit.firm_seconds_left() < 0) {
      break;
    }
    StepModel model(change.job, estimator, problem.framework);
    if (const auto lean = fitting_layout(model, problem.layouts)) {
      fitting.push_back({std::move(change), lean->needed_bytes()});
    }
  }
  return fitting;
}

}  // namespace plumbline::inline planner
