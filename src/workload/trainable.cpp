#include "workload/trainable.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "workload/step.hpp"

namespace plumbline::inline workload {
namespace {

bool has_recurrent_layers(const Architecture& model) {
  return std::ranges::any_of(std::array{&mamba_mixer(), &mamba_and_attention_mixer(), &delta_net_mixer()},
                             [&](const Mixer* mixer) { return model.use_of(*mixer) != nullptr; });
}

std::optional<std::string> find_beyond_executor(const Job& job, const UniformLayout& layout) {
  BlockCache cache(job.model);
  const Step step = outline_step(job, to_stages(job, layout), cache);
  for (const StageWork& stage : step.stages) {
    for (const auto& [block, repeats] : stage.distinct_blocks()) {
      if (!block->beyond_executor.empty()) {
        return block->beyond_executor + " can be planned, but not yet run";
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Job as_trained(Job job) {
  job.library = &native_layers;
  job.half_gradients = false;
  // These change how a framework's step runs, and not what it computes.
  job.fp32_weights = job.defers_reduction = false;
  job.kernels = LayerKernels::fused;
  job.loss = job.loss >= LossKernel::chunked ? LossKernel::unfused : job.loss;
  job.loss_chunks = 0;
  job.buckets = {};
  return job;
}

UniformLayout as_trained(const Job& job, UniformLayout layout) {
  layout.tuning.dispatcher = Dispatcher::all_to_all;
  layout.tuning.graphs = {};
  layout.overlaps.tensor_parallel = false;
  layout.overlaps.expert_exchange = false;
  layout.overlaps.delayed_weight_gradients = false;
  layout.overlaps.shared_expert = false;
  if (layout.cp > 1 && job.model.kv_heads % (layout.tp * layout.cp) == 0) {
    layout.context_exchange = ContextExchange::all_to_all;
  }
  return layout;
}

std::optional<std::string> find_untrainable(const Job& job, const UniformLayout& layout) {
  struct Feature {
    bool is_used;
    const char* name;
    const char* workaround;
  };
  const Architecture& model = job.model;
  const auto features = std::to_array<Feature>({
      {layout.cp > 1 && has_recurrent_layers(model), "context parallelism in a recurrent layer",
       "with --cp 1"},
      {layout.cp > 1 && layout.context_exchange != ContextExchange::all_to_all,
       "context parallelism that cannot split the key/value heads", "with a TP x CP that divides them"},
      {layout.sharding == Sharding::gradients, "ZeRO-2", "with --zero 1 or 3"},
      {layout.replicas > 1, "HSDP", "with --dp-replicate 1"},
      {job.fine_tuning.is_quantised, "QLoRA", "without --qlora"},
      {!model.frozen_layers.empty(), "freezing layers", "without --freeze-layers"},
      {layout.recompute.modules.per_op || layout.recompute.method == RecomputeMethod::every,
       "torchtitan's and Transformers' partial checkpointing", "with --recompute-granularity full"},
      {layout.tp > model.kv_heads && has_plain_attention(model), "TP beyond the key/value heads",
       "with a lower --tp"},
      {layout.tp > 1 && model.qk_norm && model.qk_norm_kind == HeadNormKind::across_heads,
       "TP with a QK norm across heads", "with --tp 1"},
      {model.vision.has_images(), "a vision tower", "without images"},
      {job.precision == DataType::fp8, "fp8", "with --dtype bf16"},
      {job.mtp_layers > 0, "multi-token prediction", "without --mtp-num-layers"},
      {job.optimizer.precision_aware, "the precision-aware optimizer", "without it"},
      {job.optimizer_kind == OptimizerKind::muon, "Muon", "with Adam"},
      {job.optimizer_kind == OptimizerKind::adam8bit, "the 8-bit optimizer", "with Adam"},
      {job.optimizer_offload > 0, "offloading the optimizer", "without it"},
      {layout.tuning.offloaded_layers > 0 || layout.tuning.offloaded_modules.any(), "offloading activations",
       "without it"},
      {job.capacity.factor > 0, "a limit on the experts' capacity", "without it"},
      {job.loss == LossKernel::transformer_engine, "Transformer Engine's cross-entropy",
       "without --cross-entropy-loss-fusion"},
  });
  for (const auto& [is_used, name, workaround] : features) {
    if (is_used) {
      return fmt::format("{} can be planned, but not yet run; plan {}", name, workaround);
    }
  }
  return find_beyond_executor(as_trained(job), as_trained(job, layout));
}

Architecture cut_to_layers(Architecture model, int64_t layers) {
  std::vector<int64_t> kept(model.layers);
  std::iota(kept.begin(), kept.end(), 0);
  if (!model.other_mixers.empty() || !model.layers_without_mixer.empty()) {
    const LayerList list(model);
    std::ranges::stable_partition(
        kept, [&](int64_t layer) { return list.count_between(list.kind_of(layer), 0, layer) == 0; });
  }
  kept.resize(layers);
  std::ranges::sort(kept);
  return with_layers(std::move(model), kept);
}

}  // namespace plumbline::inline workload
