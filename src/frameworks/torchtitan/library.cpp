#include "frameworks/torchtitan/library.hpp"

#include "frameworks/pytorch/eager_layers.hpp"
#include "frameworks/pytorch/fsdp.hpp"
#include "frameworks/pytorch/losses.hpp"
#include "frameworks/pytorch/rules.hpp"

namespace plumbline::inline frameworks {
namespace {

constexpr FsdpWrapping titan_wrapping{
    .has_wide_gradients = true, .sets_prefetch = true, .gathers_tied_twice = true};
constexpr FsdpWrapping legacy_wrapping{.keeps_receive_buffers = true};
constexpr int64_t usual_loss_chunks = 8;

void set_titan_defaults(const JobRequest& request, Job& job) {
  const bool is_half = job.tensor_type() != DataType::fp32;
  job.fp32_weights = is_half && request.engine.fp32_weights.value_or(true);
  job.kernels = request.engine.kernels.value_or(LayerKernels::compiled);
  job.half_gradients = is_half && request.half_gradients.value_or(false);
  job.loss_chunks =
      job.loss == LossKernel::chunked && job.loss_chunks == 0 ? usual_loss_chunks : job.loss_chunks;
  job.offloads_weights = job.optimizer_offload > 0;
  job.optimizer.precision_aware =
      job.optimizer.first_moment != DataType::fp32 || job.optimizer.second_moment != DataType::fp32;
  if (job.precision == DataType::fp8) {
    job.fp8_recipe = request.fp8_recipe.value_or(Fp8Recipe::tensorwise);
  }
}

/// Automodel loads its weights in bf16, and has Transformer Engine's fused kernels.
void set_automodel_defaults(const JobRequest& request, Job& job) {
  set_titan_defaults(request, job);
  job.fp32_weights = job.fp32_weights && request.engine.fp32_weights.has_value();
}

/// Its queries, keys and values are one linear layer, as are an MLP's gate and linear half.
std::vector<LoraTarget> titan_targets(const Architecture& model) {
  using enum Projection;
  std::vector<LoraTarget> targets{
      {"wo", {output}}, {"w13", {gate_up, up, expert_gate_up}}, {"w2", {down, expert_down}}};
  if (!model.has_latent_attention()) {
    targets.insert(targets.begin(), {"wqkv", {qkv}});
  } else if (model.latent.query_rank > 0) {
    targets.insert(targets.begin(),
                   {{"wq_a", {query_down}}, {"wq_b", {query_up}}, {"wkv_a", {kv_down}}, {"wkv_b", {kv_up}}});
  } else {
    targets.insert(targets.begin(), {{"wq", {query_up}}, {"wkv_a", {kv_down}}, {"wkv_b", {kv_up}}});
  }
  return targets;
}

constexpr RecomputeModules feed_forward_modules{.mlp = true, .moe = true};

std::vector<Recompute> titan_recomputes(const Job& /*job*/) {
  return {Recompute::none, Recompute::selective(feed_forward_modules), Recompute::full};
}

std::vector<Recompute> legacy_recomputes(const Job& /*job*/) {
  return {Recompute::none, Recompute::selective({.per_op = true}), Recompute::every(2), Recompute::full};
}

bool is_block_scaled(Fp8Recipe recipe) { return recipe == Fp8Recipe::mxfp8 || recipe == Fp8Recipe::nvfp4; }

std::optional<std::string> find_titan_violation(const Job& job) {
  const OptimizerPrecision& types = job.optimizer;
  const bool has_other_moments =
      types.first_moment != types.second_moment || types.master != DataType::fp32 ||
      (types.first_moment != DataType::fp32 && types.first_moment != DataType::bf16);
  const auto violation = first_refusal(
      job,
      {{job.precision == DataType::fp16, "fp16", "use --dtype bf16"},
       {!job.fused_attention, "unfused attention", "use --attention-backend fused"},
       {job.fine_tuning.is_quantised, "QLoRA", "use --framework transformers"},
       {job.fine_tuning.saves_embedding || job.fine_tuning.saves_head, "--lora-modules-to-save"},
       {job.kernels == LayerKernels::liger || job.loss == LossKernel::liger, "kernel of Liger's",
        "use --compile --loss chunked"},
       {job.optimizer_kind == OptimizerKind::adam8bit || has_other_moments, "optimizer state of that type",
        "use --use-precision-aware-optimizer --exp-avg-dtype bf16 --exp-avg-sq-dtype bf16"},
       {job.half_gradients, "reduction of gradients in 16 bits", "leave out --grad-reduce-in-bf16"},
       {job.buckets != ZeroBuckets(), "bucket of DeepSpeed's", "use --framework deepspeed"},
       {job.model.vision.has_images(), "estimate of a vision tower", "use --framework transformers"},
       {job.precision == DataType::fp8 && job.fp8_recipe != Fp8Recipe::tensorwise &&
            !is_block_scaled(job.fp8_recipe),
        "such --fp8-recipe", "use tensorwise or mxfp8"}});
  return violation ? violation : find_megatron_switch(job);
}

std::optional<std::string> find_legacy_violation(const Job& job) {
  constexpr const char* remedy =
      "leave it out, or plan for torchtitan 0.4: in bf16 or mxfp8, and without per_op or every";
  const auto violation =
      first_refusal(job, {{job.fine_tuning.has_lora(), "LoRA", remedy},
                          {job.loss == LossKernel::chunked, "chunked loss", remedy},
                          {job.optimizer.precision_aware, "optimizer state in bf16", remedy},
                          {job.defers_reduction, "--defer-grad-reduce", remedy},
                          {job.fp8_recipe == Fp8Recipe::nvfp4, "NVFP4", remedy}});
  return violation ? violation : find_titan_violation(job);
}

std::optional<std::string> find_mesh_violation(const Job& job, const UniformLayout& layout) {
  const Architecture& model = job.model;
  const int64_t own_tokens = layout.micro_batch * job.sequence / layout.cp;
  const auto violation = first_refusal(
      job,
      {{layout.sharding == Sharding::optimizer, "ZeRO-1", "use --zero 3, or 2 to keep the weights gathered"},
       {layout.sharding == Sharding::none && (layout.cp > 1 || layout.ep > 1 || job.offloads_weights),
        "CP, EP or offload without sharding", "use --zero 3"},
       {!model.has_latent_attention() && model.kv_heads % layout.tp != 0, "TP beyond the key/value heads",
        "use a lower --tp"},
       {model.has_experts() && layout.ep < layout.tp, "EP below TP", "raise --ep, or lower --tp"},
       {layout.pp > 1 && model.tied_embeddings, "pipeline for a tied embedding", "use --pp 1"},
       {layout.interleave_group > 0 && layout.interleave_group != layout.pp,
        "--microbatch-group-size-per-virtual-pipeline-stage"},
       {job.loss_chunks > 0 && own_tokens % job.loss_chunks != 0, "chunked loss with unequal chunks",
        "use another --loss-chunks"},
       {layout.overlaps.tensor_parallel && job.fine_tuning.has_lora(), "async TP with LoRA",
        "leave out --tp-comm-overlap"}});
  return violation ? violation : find_megatron_switch(job, layout);
}

std::optional<std::string> find_titan_layout_violation(const Job& job, const UniformLayout& layout) {
  const Recompute& recompute = layout.recompute;
  const RecomputeModules& modules = recompute.modules;
  const bool is_feed_forward = modules == RecomputeModules{.mlp = modules.mlp, .moe = modules.moe} &&
                               (modules.mlp || !job.model.has_dense_mlp()) &&
                               (modules.moe || !job.model.has_experts());
  const auto violation =
      first_refusal(job, {{recompute.granularity == RecomputeGranularity::selective && !is_feed_forward,
                           "such selective recompute", "use --recompute-modules mlp,moe or per_op"},
                          {recompute.method == RecomputeMethod::every, "--recompute-method every",
                           "use --framework torchtitan-legacy"},
                          {job.precision == DataType::fp8 && !is_block_scaled(job.fp8_recipe), "float8",
                           "use --framework torchtitan-legacy"},
                          {layout.cp > 1 && layout.context_exchange == ContextExchange::ring, "ring for CP",
                           "use --cp-comm-type all_gather or a2a"}});
  return violation ? violation : find_mesh_violation(job, layout);
}

std::optional<std::string> find_legacy_layout_violation(const Job& job, const UniformLayout& layout) {
  const Recompute& recompute = layout.recompute;
  const auto violation = first_refusal(
      job, {{recompute.granularity == RecomputeGranularity::selective &&
                 recompute.modules != RecomputeModules{.per_op = true},
             "such selective recompute", "use --recompute-modules per_op"},
            {layout.tp > 1 && !layout.sequence_parallel, "TP without sequence parallelism", "turn that on"},
            {layout.overlaps.tensor_parallel && job.kernels != LayerKernels::compiled,
             "async TP without torch.compile", "add --compile"},
            {layout.tuning.dispatcher == Dispatcher::hybridep, "HybridEP", "use --dispatcher deepep"},
            {layout.cp > 1 && layout.context_exchange == ContextExchange::all_to_all, "--cp-comm-type a2a",
             "use all_gather or p2p"}});
  return violation ? violation : find_mesh_violation(job, layout);
}

Engine titan_engine(std::vector<Recompute> (*recomputes)(const Job&)) {
  return {.set_defaults = set_titan_defaults,
          .lora_targets = titan_targets,
          .recomputes = recomputes,
          .context_exchange = ContextExchange::all_gather,
          .has_pipelines = true,
          .write_loss = torchtitan_loss,
          .adapt_block = adapt_to_torchtitan,
          .checkpoint = checkpoint_layer,
          .recomputes_norms = true};
}

LayerLibrary titan_library(std::string_view name, const Engine& engine) {
  return {.name = name,
          .computes_whole_model = true,
          .runs_local_experts_in_place = false,
          .views_columns = true,
          .has_triton_scans = true,
          .keeps_gathered_input = true,
          .engine = &engine,
          .has_context_parallelism = true,
          .find_job_violation = find_titan_violation,
          .find_violation = find_titan_layout_violation};
}

const LayerLibrary& automodel_layers() {
  static const Engine engine = [] {
    Engine made = with_fsdp<legacy_wrapping>(titan_engine(titan_recomputes));
    made.set_defaults = set_automodel_defaults;
    made.lora_targets = peft_targets;
    return made;
  }();
  static const LayerLibrary library = titan_library("automodel", engine);
  return library;
}

/// Its own recipes chunk the loss, where the tokens allow it.
void set_titan_switches(const JobRequest& request, const Topology& /*machine*/, const LayoutSpace& /*space*/,
                        Job& job) {
  if (!request.has_given_loss && job.sequence % usual_loss_chunks == 0) {
    job.loss = LossKernel::chunked;
    job.loss_chunks = usual_loss_chunks;
  }
}

void set_legacy_switches(const JobRequest& request, const Topology& /*machine*/, const LayoutSpace& /*space*/,
                         Job& job) {
  if (!request.has_given_loss && job.kernels == LayerKernels::compiled) {
    job.loss = LossKernel::compiled;
  }
}

void keep_job_switches(const JobRequest& /*request*/, const Topology& /*machine*/,
                       const LayoutSpace& /*space*/, Job& /*job*/) {}

const char* titan_release_for(const JobRequest& request) {
  const Recompute recompute = request.layouts.recompute.value_or(Recompute::none);
  const bool has_float8 = request.precision == DataType::fp8 &&
                          !is_block_scaled(request.fp8_recipe.value_or(Fp8Recipe::tensorwise));
  return has_float8 || request.loss == LossKernel::compiled || recompute.modules.per_op ||
                 recompute.method == RecomputeMethod::every
             ? "torchtitan-legacy"
             : nullptr;
}

}  // namespace

const LayerLibrary& torchtitan_layers() {
  static const Engine engine = with_fsdp<titan_wrapping>(titan_engine(titan_recomputes));
  static const LayerLibrary library = titan_library("torchtitan", engine);
  return library;
}

const LayerLibrary& legacy_torchtitan_layers() {
  static const Engine engine = [] {
    Engine made = with_fsdp<legacy_wrapping>(titan_engine(legacy_recomputes));
    made.write_loss = legacy_torchtitan_loss;
    return made;
  }();
  static const LayerLibrary library = [] {
    LayerLibrary made = titan_library("torchtitan-legacy", engine);
    made.find_job_violation = find_legacy_violation;
    made.find_violation = find_legacy_layout_violation;
    return made;
  }();
  return library;
}

std::vector<Framework> torchtitan_frameworks() {
  const Framework current{.name = "torchtitan",
                          .library = &torchtitan_layers(),
                          .config = &torchtitan_config(),
                          .schedules = schedules(),
                          .constants = fitted_constants({53, 35, 1100, 0.994, 1, 1.37, 0.968, 1.1, 0.006}),
                          .overlaps = {.gradient_reduction = true},
                          .sharding = Sharding::weights,
                          .shardings = {Sharding::weights, Sharding::gradients, Sharding::none},
                          .set_expert_job = set_titan_switches,
                          .older_release_for = titan_release_for,
                          .is_zero_3_validated = true};
  std::vector all(3, current);
  all[0].older_release_for = all[1].older_release_for = nullptr;
  all[0].set_expert_job = keep_job_switches;
  all[1].set_expert_job = set_legacy_switches;
  all[0].name = "automodel";
  all[0].library = &automodel_layers();
  all[0].config = &unwritten_config();
  all[0].is_memory_validated = false;
  all[1].name = "torchtitan-legacy";
  all[1].library = &legacy_torchtitan_layers();
  all[1].has_ampere_attention = true;
  return all;
}

}  // namespace plumbline::inline frameworks
