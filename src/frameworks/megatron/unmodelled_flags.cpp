#include "frameworks/megatron/unmodelled_flags.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"
#include "frameworks/shell/conditions.hpp"
#include "frameworks/shell/gaps.hpp"

namespace plumbline::inline frameworks {
namespace {

struct UnmodelledFlag {
  const char* name;
  /// The value, if any, at which it does what the planner assumes.
  const char* neutral = nullptr;
};

constexpr auto unmodelled_flags = std::to_array<UnmodelledFlag>({
    // Other optimizers, and state kept elsewhere.
    {"optimizer", "adam"},
    {"optimizer-cpu-offload"},
    {"cpu-offloading-num-layers", "0"},
    {"fine-grained-activation-offloading"},
    {"distribute-saved-activations"},
    {"moe-paged-stash"},
    {"num-distributed-optimizer-instances", "1"},
    {"outer-dp-sharding-strategy", "no_shard"},
    {"fsdp-double-buffer"},
    {"use-nccl-ub"},
    {"megatron-fsdp-main-params-dtype", "fp32"},
    {"megatron-fsdp-grad-comm-dtype", "auto"},
    {"torch-fsdp2-no-reshard-after-forward"},
    {"gtp-weight-remat-size", "1"},
    {"freeze-all-layers"},
    {"deepspeed"},
    // Other kernels and number formats.
    {"transformer-impl", "transformer_engine"},
    {"use-legacy-models"},
    {"spec"},
    {"deterministic-mode"},
    {"fp4-format"},
    {"first-last-layers-bf16"},
    {"keep-fp8-transpose-cache"},
    {"fp32-residual-connection"},
    {"fp16-lm-cross-entropy"},
    {"output-logit-dtype"},
    {"qk-l2-norm"},
    {"qk-clip"},
    {"no-gradient-accumulation-fusion"},
    {"no-bias-swiglu-fusion"},
    {"no-bias-gelu-fusion"},
    {"no-bias-dropout-fusion"},
    {"no-masked-softmax-fusion"},
    {"no-rope-fusion"},
    {"no-persist-layer-norm"},
    {"cuda-graph-impl", "none"},
    {"enable-cuda-graph"},
    {"external-cuda-graph"},
    {"mlp-chunks-for-training", "1"},
    {"empty-unused-memory-level", "0"},
    {"mtp-use-repeated-layer"},
    // Other schedules and placements.
    {"overlap-moe-expert-parallel-comm"},
    {"delay-wgrad-compute"},
    {"defer-embedding-wgrad-compute"},
    {"overlap-param-gather-with-optimizer-step"},
    {"use-tp-pp-dp-mapping"},
    {"use-sharp"},
    {"hierarchical-context-parallel-sizes"},
    {"hybrid-context-parallel"},
    {"ddp-bucket-size"},
    {"ddp-num-buckets"},

    {"decrease-batch-size-if-needed"},
    {"reset-attention-mask"},
    {"dataloader-inter-document-masking"},
    {"sft"},
    {"perform-rl-step"},
    // Other ways to route and run experts.
    {"moe-expert-capacity-factor"},
    {"moe-pad-expert-input-to-capacity"},
    {"moe-shared-expert-overlap"},
    {"moe-enable-deepep"},
    {"moe-use-legacy-grouped-gemm"},
    {"moe-router-padding-for-fp8"},
    {"moe-router-padding-for-quantization"},
});

/// Data, schedules of the learning rate, checkpoints, logging, and settings of flags that are named above.
constexpr auto harmless_flags = std::to_array<const char*>({
    "lr",
    "lr-*",
    "*-lr",
    "adam-*",
    "*weight-decay*",
    "clip-grad",
    "init-*",
    "*seed",
    "*loss-scale*",
    "hysteresis",
    "train-*",
    "rampup-batch-size",
    "eval-*",
    "exit-*",
    "*-interval",
    "data-*",
    "*-path",
    "*-dir",
    "*-file",
    "split",
    "mock-data",
    "dataloader-*",
    "*-workers",
    "num-dataset-*",
    "*tokenizer*",
    "tiktoken-*",
    "trust-remote-code",
    "*mmap*",
    "eod-mask-loss",
    "reset-position-ids",
    "no-create-attention-mask-in-dataloader",
    "save*",
    "load*",
    "no-save-*",
    "no-load-*",
    "*ckpt*",
    "*checkpoint*",
    "async-*",
    "finetune",
    "*opt-param-scheduler",
    "log-*",
    "logging-*",
    "no-log-*",
    "*-logging",
    "tensorboard-*",
    "wandb-*",
    "timing-*",
    "*one-logger*",
    "profile*",
    "manual-gc*",
    "distributed-*",
    "no-check-*",
    "rerun-*",
    "use-mcore-models",
    "use-flash-attn",
    "enable-experimental",
    "use-cpu-initialization",
    "no-initialization",
    "calculate-per-token-loss",
    "no-position-embedding",
    "apply-layernorm-1p",
    "*query-key-layer-scaling",
    "attention-softmax-in-fp32",
    "rotary-*",
    "rope-*",
    "mscale*",
    "fp8-amax-*",
    "fp8-margin",
    "fp8-interval",
    "reuse-grad-buf-for-mxfp8-param-ag",
    "mtp-loss-scaling-factor",
    "moe-*-coeff",
    "moe-router-dtype",
    "moe-router-bias-update-rate",
    "moe-router-force-load-balancing",
    "moe-token-drop-policy",
    "moe-*-fusion",
    "moe-flex-dispatcher-backend",
    "ddp-average-in-collective",
    "no-barrier-with-level-1-timing",
    "nproc-per-node",
    "nnodes",
    "node-rank",
    "master-*",
    "local-rank",
    "rdzv-*",
});

bool is_harmless(const std::string& flag) {
  return std::any_of(harmless_flags.begin(), harmless_flags.end(),
                     [&](const char* pattern) { return fits_any(flag, pattern); });
}

/// We model the all-to-all dispatcher with grouped GEMMs, which are not Megatron's defaults.
std::vector<std::string> unmodelled_expert_choices(MegatronSettings& settings, const Architecture& model) {
  const std::string dispatcher = settings.unresolved_text("moe-token-dispatcher-type");
  const bool is_grouped = settings.has("moe-grouped-gemm");
  std::vector<std::string> choices;
  if (!model.has_experts()) {
    return choices;
  }
  if (dispatcher != "alltoall" && !has_gap(dispatcher)) {
    choices.push_back("--moe-token-dispatcher-type " +
                      (dispatcher.empty() ? "allgather (the default)" : printable(dispatcher)));
  }
  if (!is_grouped) {
    choices.emplace_back("the lack of --moe-grouped-gemm");
  }
  return choices;
}

/// Drops flags that concern a part which the run does not have.
void drop_idle_flags(MegatronSettings& settings, const JobRequest& request) {
  const Architecture& model = *request.model;
  const bool has_fsdp = request.layouts.sharding > Sharding::optimizer;
  for (const auto& [flag, is_idle] :
       {std::pair("no-rope-fusion", model.has_latent_attention() && model.yarn.factor == 1),
        std::pair("no-bias-dropout-fusion", model.has_experts() && experts_have_bias(model)),
        std::pair("no-masked-softmax-fusion",
                  request.fused_attention.value_or(request.precision != DataType::fp32)),
        std::pair("megatron-fsdp-grad-comm-dtype", !has_fsdp)}) {
    if (is_idle) {
      settings.erase(flag);
    }
  }
}

}  // namespace

void note_unmodelled_flags(MegatronSettings& settings, const JobRequest& request) {
  std::vector<std::string> costly = unmodelled_expert_choices(settings, *request.model);
  drop_idle_flags(settings, request);
  // From this length on, the loader's mask takes a gibibyte of each GPU, and four of each loader.
  constexpr int64_t long_sequence = 32768;
  if (settings.origin() == MegatronSettings::Origin::script && request.sequence >= long_sequence &&
      !settings.has("no-create-attention-mask-in-dataloader")) {
    costly.emplace_back("the lack of --no-create-attention-mask-in-dataloader");
  }
  std::vector<std::string> unknown;
  for (const auto& entry : settings.unread()) {
    const auto& [flag, value] = entry;
    const auto* known = std::find_if(unmodelled_flags.begin(), unmodelled_flags.end(),
                                     [&](const UnmodelledFlag& other) { return entry.first == other.name; });
    if (known == unmodelled_flags.end()) {
      if (settings.origin() == MegatronSettings::Origin::script && !is_harmless(flag) && !has_gap(flag)) {
        unknown.push_back("--" + printable(flag));
      }
    } else if (known->neutral == nullptr || has_gap(value)) {
      costly.push_back("--" + flag);
    } else if (value != known->neutral) {
      costly.push_back("--" + flag + " " + printable(value));
    }
  }
  if (!costly.empty()) {
    settings.note("these flags affect memory or time, and are not modelled: " + join(costly, ", "));
  }
  if (!unknown.empty()) {
    settings.note("these flags were not used, and their effect is not known: " + join(unknown, ", "));
  }
}

}  // namespace plumbline::inline frameworks
