#include "frameworks/pytorch/rules.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace plumbline::inline frameworks {

std::optional<std::string> first_refusal(const Job& job, std::initializer_list<Refusal> refusals) {
  const auto* found = std::ranges::find_if(refusals, &Refusal::applies);
  if (found == refusals.end()) {
    return std::nullopt;
  }
  return fmt::format("under {}, there is no {}; {}", job.library->name, found->what, found->remedy);
}

std::optional<std::string> find_megatron_switch(const Job& job) {
  const bool is_fused = job.loss == LossKernel::native_fusion || job.loss == LossKernel::transformer_engine;
  return first_refusal(
      job, {{is_fused, "--cross-entropy-loss-fusion", "use --loss chunked"},
            {job.loss == LossKernel::compiled && job.library->name != "torchtitan-legacy", "--loss compiled",
             "use --compile, which includes it"},
            {job.optimizer_kind == OptimizerKind::muon, "estimate of Muon", "use --optimizer adam"},
            {job.capacity.factor > 0, "--moe-expert-capacity-factor"},
            {job.mtp_layers > 0, "estimate of multi-token prediction", "leave out --mtp-num-layers"},
            {job.optimizer_offload > 0 && job.optimizer_offload < 1, "offload of a part of the optimizer",
             "use --optimizer-cpu-offload"},
            {job.optimizer_offload > 0 && job.optimizer_kind == OptimizerKind::adam8bit,
             "8-bit optimizer on the CPU", "use --optimizer adam, or do not offload"}});
}

std::optional<std::string> find_megatron_switch(const Job& job, const UniformLayout& layout) {
  const Recompute& recompute = layout.recompute;
  const Tuning& tuning = layout.tuning;
  return first_refusal(
      job, {{recompute.method == RecomputeMethod::block, "--recompute-method block", "use uniform or every"},
            {recompute.is_uniform() && recompute.layers > 1, "checkpoint of several layers together",
             "use --recompute-num-layers 1"},
            {tuning.graphs.any(), "estimate of CUDA graphs", "leave out --cuda-graph-scope"},
            {tuning.offloaded_modules.any() || tuning.offloaded_layers > 0,
             "estimate of offloaded activations", "recompute them"},
            {layout.overlaps.expert_exchange, "--overlap-moe-expert-parallel-comm"},
            {layout.overlaps.shared_expert, "--moe-shared-expert-overlap"},
            {job.model.has_experts() && layout.expert_tp() > 1, "TP inside the experts", "use --etp 1"}});
}

}  // namespace plumbline::inline frameworks
