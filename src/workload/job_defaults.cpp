#include "workload/job_defaults.hpp"

#include <algorithm>
#include <numeric>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "workload/engine.hpp"
#include "workload/image_options.hpp"

namespace plumbline::inline workload {
namespace {

DataType default_precision(const Topology& machine) {
  if (!machine.is_gpu) {
    return DataType::fp32;
  }
  return machine.gpu && !machine.gpu->has_bf16 ? DataType::fp16 : DataType::bf16;
}

/// Transformer Engine has no fused attention in fp32, nor on the GPUs from before bf16.
bool has_fused_attention(const Topology& machine, DataType precision) {
  return !machine.is_gpu || (element_bytes(precision) <= 2 && (!machine.gpu || machine.gpu->has_bf16));
}

/// Megatron-LM's own default, unless that would rule out the selective recompute that such a job relies on.
Fp8Recipe default_fp8_recipe(const Architecture& model, const std::optional<Recompute>& recompute) {
  const bool drops_outputs = model.has_experts() || model.has_latent_attention() ||
                             (recompute && (recompute->modules.moe_act || recompute->modules.layernorm));
  return drops_outputs ? Fp8Recipe::tensorwise : Fp8Recipe::delayed;
}

void check_arithmetic(const Job& job, const Topology& machine) {
  if (!machine.gpu) {
    return;
  }
  if (job.fp8_recipe == Fp8Recipe::nvfp4 && !machine.gpu->has_fp4()) {
    throw InputError("{} has no nvfp4 arithmetic, which came with Blackwell; use --dtype {}", machine.device,
                     machine.gpu->has_fp8() ? "fp8" : to_string(default_precision(machine)))
        .about({"dtype"});
  }
  if (job.precision == DataType::fp8 && !machine.gpu->has_fp8()) {
    throw InputError("{} has no fp8 arithmetic; leave fp8 out", machine.device).about({"dtype"});
  }
  if (job.tensor_type() == DataType::bf16 && !machine.gpu->has_bf16) {
    throw InputError("{} has no bf16 arithmetic; use --dtype fp16", machine.device).about({"dtype"});
  }
  // Transformer Engine's own conditions.
  const double capability = machine.gpu->compute_capability;
  const bool needs_hopper = job.fp8_recipe == Fp8Recipe::blockwise && capability < 9;
  const bool needs_blackwell = job.fp8_recipe == Fp8Recipe::mxfp8 && (capability < 10 || capability >= 12);
  if (needs_hopper || needs_blackwell) {
    throw InputError("--fp8-recipe {} needs {}, and {} has {}; use tensorwise", to_string(job.fp8_recipe),
                     needs_hopper ? "compute capability 9.0 or more" : "a B200's compute capability, 10",
                     machine.device,
                     capability > 0 ? fmt::format("{:.1f}", capability) : "none in the catalogue")
        .about({"fp8-recipe"});
  }
}

void set_fine_tuning(const JobRequest& request, Job& job) {
  Architecture& model = job.model;
  if (request.frozen_layers >= model.layers) {
    throw InputError("--freeze-layers {} leaves none of the {} to train; use {} or less",
                     request.frozen_layers, counted(model.layers, "layer"), model.layers - 1)
        .about({"freeze-layers"});
  }
  model.frozen_layers.resize(request.frozen_layers);
  std::iota(model.frozen_layers.begin(), model.frozen_layers.end(), 0);
  FineTuning& tuning = job.fine_tuning = request.fine_tuning;
  FrozenModules& frozen = tuning.frozen;
  if (tuning.has_lora()) {
    tuning.lora_targets = resolve_lora_targets(job, request.lora_targets);
  } else {
    frozen.embedding = frozen.embedding || request.frozen_layers > 0;
  }
  if (model.tied_embeddings) {
    frozen.embedding = frozen.head = frozen.embedding || frozen.head;
  }
  if (model.vision.has_images() && (tuning.has_lora() || request.frozen_layers > 0)) {
    model.vision.is_frozen = true;
  }
  job.document_length = request.document_length < job.sequence ? request.document_length : 0;
}

/// What a library without an Engine lacks is left in the job, for the validator to name.
void set_engine_switches(const JobRequest& request, Job& job) {
  const EngineRequest& given = request.engine;
  job.fp32_weights = given.fp32_weights.value_or(false);
  job.kernels = given.kernels.value_or(job.kernels);
  job.loss_chunks = given.loss_chunks;
  job.offloads_weights = given.offloads_weights;
  job.defers_reduction = given.defers_reduction.value_or(false);
  job.buckets = given.buckets;
  if (const Engine* engine = job.library->engine) {
    job.model.vocabulary_multiple = 1;
    engine->set_defaults(request, job);
    return;
  }
  // Its own kernels are fused already.
  job.kernels = job.kernels == LayerKernels::liger ? job.kernels : LayerKernels::fused;
  if (job.optimizer_kind == OptimizerKind::adam8bit && job.library->has_narrow_state) {
    job.optimizer_kind = OptimizerKind::adam;
    job.optimizer = {true, job.optimizer.master, DataType::fp8, DataType::fp8};
  }
}

}  // namespace

int64_t default_sequence(const Architecture& model) { return std::min<int64_t>(model.max_positions, 4096); }

int64_t default_global_batch(int64_t devices, bool on_gpus, const LayoutSpace& layouts) {
  return devices * round_up(on_gpus ? 8 : 2, layouts.micro_batch.value_or(1));
}

Job resolve_job(const JobRequest& request, const Topology& machine, const LayerLibrary& library,
                std::vector<std::string>& notes, const JobRequest& measured) {
  Job job{.model = request.model ? *request.model : measured.model.value(),
          .global_batch = request.global_batch.value_or(measured.global_batch.value_or(0)),
          .precision = request.precision.value_or(measured.precision.value_or(default_precision(machine))),
          .library = &library,
          .fp8_weights = request.fp8_weights,
          .optimizer = request.optimizer,
          .loss = request.loss,
          .mtp_layers = request.mtp_layers,
          .routing_imbalance = request.routing_imbalance,
          .optimizer_kind = request.optimizer_kind,
          .optimizer_offload = request.optimizer_offload};
  if (job.model.has_experts()) {
    job.capacity = request.capacity;
  }
  // This cannot wait for the validator, since the model may first be replaced by the one that Megatron-LM's
  // arguments train.
  if (const auto missing = find_missing_mixer(job)) {
    throw InputError("{}", *missing).about({"framework", "model"});
  }
  job.sequence = request.sequence.value_or(measured.sequence.value_or(default_sequence(job.model)));
  if (job.model.has_no_positions()) {
    job.model.max_positions = std::max(job.model.max_positions, job.sequence);
  }
  check_images_fit(job.model.vision, job.sequence);

  // PyTorch's memory-efficient kernel takes every type, on every GPU.
  const bool can_fuse = library.engine != nullptr || has_fused_attention(machine, job.precision);
  job.fused_attention = request.fused_attention.value_or(can_fuse && measured.fused_attention.value_or(true));
  if (!request.fused_attention && !job.fused_attention) {
    notes.push_back(fmt::format(
        "Attention is unfused, {}; choose with --attention-backend.",
        can_fuse ? "as it was measured" : "since Megatron-LM has no fused form for this GPU and type"));
  }
  if (job.global_batch == 0) {
    job.global_batch = default_global_batch(machine.devices, machine.is_gpu, request.layouts);
    notes.push_back(fmt::format("A global batch of {} is assumed; set yours with --global-batch-size.",
                                job.global_batch));
  }
  job.half_gradients = library.has_narrow_state && job.tensor_type() != DataType::fp32 &&
                       request.half_gradients.value_or(job.precision == DataType::fp16);
  if (request.half_gradients == true && !library.has_narrow_state) {
    notes.push_back(
        fmt::format("{} sums gradients in fp32, so gradients in bf16 are not estimated.", library.name));
  }
  if (job.precision == DataType::fp8) {
    job.fp8_recipe = request.fp8_recipe.value_or(default_fp8_recipe(job.model, request.layouts.recompute));
  } else if (request.fp8_recipe) {
    throw InputError("--fp8-recipe needs fp8; add --dtype fp8, or leave it out")
        .about({"fp8-recipe", "dtype"});
  }
  set_fine_tuning(request, job);
  set_engine_switches(request, job);
  check_arithmetic(job, machine);
  return job;
}

}  // namespace plumbline::inline workload
