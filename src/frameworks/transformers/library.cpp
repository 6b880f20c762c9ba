#include "frameworks/transformers/library.hpp"

#include "frameworks/pytorch/eager_layers.hpp"
#include "frameworks/pytorch/fsdp.hpp"
#include "frameworks/pytorch/losses.hpp"
#include "frameworks/pytorch/rules.hpp"

namespace plumbline::inline frameworks {
namespace {

constexpr FsdpWrapping accelerate_wrapping{
    .uses_ddp = true, .has_loss_inside = true, .has_fp32_adapters = true};

void set_trainer_defaults(const JobRequest& request, Job& job) {
  const bool is_half = job.tensor_type() != DataType::fp32;
  job.fp32_weights = is_half && request.engine.fp32_weights.value_or(!job.fine_tuning.has_lora());
  job.kernels = request.engine.kernels.value_or(LayerKernels::eager);
  job.half_gradients = is_half && request.half_gradients.value_or(true);
  job.optimizer.precision_aware = job.optimizer.precision_aware && job.optimizer_offload == 0;
  // PyTorch's kernel has no attention sinks.
  job.fused_attention = request.fused_attention.value_or(job.fused_attention && !job.model.attention_sinks);
}

void set_accelerate_defaults(const JobRequest& request, Job& job) {
  set_trainer_defaults(request, job);
  job.defers_reduction = request.engine.defers_reduction.value_or(true);
  // FSDP2 offloads all of the state or none.
  job.offloads_weights = job.optimizer_offload > 0;
}

std::vector<Recompute> trainer_recomputes(const Job& /*job*/) {
  return {Recompute::none, Recompute::every(4), Recompute::every(2), Recompute::full};
}

std::optional<std::string> find_accelerate_violation(const Job& job) {
  const auto violation = first_refusal(
      job, {{job.buckets != ZeroBuckets(), "bucket of DeepSpeed's", "use --framework deepspeed"},
            {job.precision == DataType::fp16 && !job.fp32_weights && !job.fine_tuning.has_lora(),
             "loss scaling for weights in fp16", "use --weights-dtype fp32, or --dtype bf16"},
            {!job.half_gradients && job.tensor_type() != DataType::fp32,
             "reduction of FSDP's gradients in fp32", "leave out --accumulate-allreduce-grads-in-fp32"}});
  return violation ? violation : find_trainer_violation(job);
}

std::optional<std::string> find_accelerate_layout_violation(const Job& job, const UniformLayout& layout) {
  const auto violation = first_refusal(
      job,
      {{layout.sharding == Sharding::optimizer, "ZeRO-1",
        "use --zero 0 for DDP, 2 or 3 for FSDP2, or --framework deepspeed"},
       {job.offloads_weights && layout.sharding == Sharding::none, "offload without FSDP2", "use --zero 3"}});
  return violation ? violation : find_trainer_violation(job, layout);
}

/// TRL's trainer never holds all logits. Reducing each micro-batch's gradients keeps them sharded.
void set_trainer_switches(const JobRequest& request, const Topology& /*machine*/,
                          const LayoutSpace& /*space*/, Job& job) {
  job.loss = request.has_given_loss ? job.loss : LossKernel::chunked;
  job.defers_reduction = request.engine.defers_reduction.value_or(false);
}

}  // namespace

Engine trainer_engine() {
  return {.set_defaults = set_trainer_defaults,
          .recomputes = trainer_recomputes,
          .write_loss = transformers_loss,
          .adapt_block = adapt_to_transformers,
          .checkpoint = checkpoint_layer,
          .merges_expert_adapters = true};
}

std::optional<std::string> find_trainer_violation(const Job& job) {
  const auto violation = first_refusal(
      job,
      {{job.precision == DataType::fp8, "estimate of fp8", "use --dtype bf16, or --framework torchtitan"},
       {job.optimizer.precision_aware, "--use-precision-aware-optimizer", "use --optimizer adam8bit"},
       {job.loss_chunks > 0, "--loss-chunks, since TRL's chunks have a fixed size", "use --loss chunked"},
       {job.fine_tuning.is_quantised && (job.fp32_weights || job.tensor_type() == DataType::fp32),
        "estimate of QLoRA with fp32 weights", "use --dtype bf16 --weights-dtype bf16"}});
  return violation ? violation : find_megatron_switch(job);
}

std::optional<std::string> find_trainer_violation(const Job& job, const UniformLayout& layout) {
  const auto violation = first_refusal(
      job, {{layout.tp * layout.pp * layout.cp * layout.ep > 1, "estimate of TP, PP, CP or EP",
             "leave them at 1, or use --framework torchtitan or megatron"},
            {layout.recompute.granularity == RecomputeGranularity::selective, "selective recompute",
             "use --recompute-granularity full, or --recompute-method every with it"}});
  return violation ? violation : find_megatron_switch(job, layout);
}

const LayerLibrary& transformers_layers() {
  static const Engine engine = [] {
    Engine made = with_fsdp<accelerate_wrapping>(trainer_engine());
    made.set_defaults = set_accelerate_defaults;
    made.sums_replicas_each_time = made.shards_whole_experts = true;
    return made;
  }();
  static const LayerLibrary library{.name = "transformers",
                                    .computes_whole_model = true,
                                    .runs_local_experts_in_place = false,
                                    .views_columns = true,
                                    .has_triton_scans = true,
                                    .engine = &engine,
                                    .find_job_violation = find_accelerate_violation,
                                    .find_violation = find_accelerate_layout_violation};
  return library;
}

Framework trainer_framework(std::string name, const LayerLibrary& library, std::vector<Sharding> shardings) {
  // Its many small kernels are counted one by one, so each is launched at PyTorch's own cost.
  return {.name = std::move(name),
          .library = &library,
          .config = &transformers_config(),
          .constants = fitted_constants({15, 34, 990, 1.05, 1, 1.1, 1.3, 1, 0.004}),
          .overlaps = {.gradient_reduction = true},
          .sharding = shardings.front(),
          .shardings = std::move(shardings),
          .set_expert_job = set_trainer_switches,
          .is_fitted = false,
          .is_zero_3_validated = true};
}

std::vector<Framework> transformers_frameworks() {
  using enum Sharding;
  std::vector all{trainer_framework("transformers", transformers_layers(), {none, gradients, weights}),
                  trainer_framework("fsdp", transformers_layers(), {weights, gradients})};
  all.front().label_words = {"trl", "axolotl", "accelerate", "peft"};
  return all;
}

}  // namespace plumbline::inline frameworks
