#include <nlohmann/json.hpp>

#include "core/text.hpp"
#include "frameworks/megatron/requirements.hpp"
#include "planner/plan/plan_report.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline planner {
namespace {

std::vector<std::string> overlapped_parts(const UniformLayout& layout) {
  const Overlaps& overlaps = layout.overlaps;
  std::vector<std::string> parts;
  const auto add_if = [&](bool is_on, const char* name) {
    if (is_on) {
      parts.emplace_back(name);
    }
  };
  add_if(overlaps.tensor_parallel && layout.tp > 1, "TP");
  add_if(overlaps.gradient_reduction && layout.devices > 1, "gradient reduction");
  add_if(overlaps.weight_gather && layout.devices > 1, "weight gather");
  add_if(overlaps.expert_exchange, "expert exchange");
  add_if(overlaps.delayed_weight_gradients, "delayed weight gradients");
  add_if(overlaps.shared_expert, "shared expert");
  return parts;
}

/// Lists what must be installed beside the framework.
std::vector<std::string> packages_for(const Job& job, const UniformLayout& layout) {
  if (job.library->engine == nullptr) {
    return required_packages(job, layout);
  }
  const bool has_trainer = job.library->engine->merges_expert_adapters;
  const bool is_8bit = job.optimizer_kind == OptimizerKind::adam8bit;
  const bool has_fsdp = job.library->engine->is_fsdp && layout.sharding != Sharding::none;
  std::vector<std::string> packages;
  for (const auto& [is_needed, name] :
       {std::pair(has_trainer, "trl"),
        {has_trainer && job.fine_tuning.has_lora(), "peft"},
        {job.fine_tuning.is_quantised || (is_8bit && !has_fsdp), "bitsandbytes"},
        {job.precision == DataType::fp8 || (is_8bit && has_fsdp), "torchao"},
        {job.kernels == LayerKernels::liger || job.loss == LossKernel::liger, "liger-kernel"},
        {has_trainer && job.document_length > 0, "flash-attn"},
        {layout.tuning.dispatcher != Dispatcher::all_to_all, "DeepEP"}}) {
    if (is_needed) {
      packages.emplace_back(name);
    }
  }
  return packages;
}

}  // namespace

std::string switches_text(const Job& job, const UniformLayout& layout) {
  std::vector<std::string> parts;
  const auto add_if = [&](bool is_on, std::string phrase) {
    if (is_on) {
      parts.push_back(std::move(phrase));
    }
  };
  const Tuning& tuning = layout.tuning;
  const std::vector<std::string> overlapped = overlapped_parts(layout);
  add_if(layout.sequence_parallel && layout.tp > 1, "sequence parallelism");
  add_if(!overlapped.empty(), "overlap of " + join(overlapped, ", "));
  add_if(layout.ep > 1, fmt::format("{} dispatcher", to_string(tuning.dispatcher)));
  add_if(tuning.graphs.any(), "CUDA graphs of " + join(names_of(tuning.graphs), ", "));
  add_if(tuning.offloaded_modules.any(), "offload of " + join(names_of(tuning.offloaded_modules), ", "));
  add_if(tuning.offloaded_layers > 0, "offload of " + counted(tuning.offloaded_layers, "layer"));
  add_if(job.loss != LossKernel::unfused, job.loss == LossKernel::chunked    ? "chunked loss"
                                          : job.loss == LossKernel::liger    ? "Liger's loss"
                                          : job.loss == LossKernel::compiled ? "compiled loss"
                                                                             : "fused loss");
  add_if(job.kernels == LayerKernels::compiled, "compiled kernels");
  add_if(job.kernels == LayerKernels::liger, "Liger's kernels");
  add_if(job.defers_reduction && layout.sharding != Sharding::none, "deferred gradient reduction");
  add_if(job.fp8_weights, "fp8 weight gather");
  const std::vector<std::string> packages = packages_for(job, layout);
  return (parts.empty() ? "none" : join(parts, "; ")) +
         (packages.empty() ? "" : ". Needs " + join(packages, "; "));
}

Json switches_json(const Job& job, const std::optional<UniformLayout>& layout) {
  const UniformLayout shown = layout.value_or(UniformLayout());
  const Overlaps& overlaps = shown.overlaps;
  Json switches{{"dispatcher", job.model.has_experts() ? Json(to_string(shown.tuning.dispatcher)) : Json()},
                {"cuda_graph_scopes", names_of(shown.tuning.graphs)},
                {"offloaded_modules", names_of(shown.tuning.offloaded_modules)},
                {"offloaded_layers", shown.tuning.offloaded_layers},
                {"required_packages", packages_for(job, shown)}};
  switches["overlaps"] = {{"tensor_parallel", overlaps.tensor_parallel && shown.tp > 1},
                          {"gradient_reduction", overlaps.gradient_reduction},
                          {"weight_gather", overlaps.weight_gather},
                          {"pipeline", overlaps.pipeline && shown.vpp > 1},
                          {"expert_exchange", overlaps.expert_exchange},
                          {"delayed_weight_gradients", overlaps.delayed_weight_gradients},
                          {"shared_expert", overlaps.shared_expert}};
  if (!layout) {
    // Its stages differ.
    switches["overlaps"] = nullptr;
  }
  switches["loss_fusion"] = job.loss != LossKernel::unfused;
  switches["fp8_param_gather"] = job.fp8_weights;
  return switches;
}

}  // namespace plumbline::inline planner
