#include "model/timing/host_work.hpp"

namespace plumbline::inline model {
namespace {

bool is_in_a_graph(const Operation& operation, const BlockShape& shape) {
  const GraphScopes& graphs = shape.graphs;
  if (graphs.full_iteration) {
    return true;
  }
  const LayerSpec& layer = shape.layer;
  const bool has_mixer_graph = layer.mixer == &mamba_mixer() ? graphs.mamba : graphs.attn;
  switch (operation.module) {
    case Module::norms:
      if (!layer.has_mixer()) {
        return layer.has_experts() ? graphs.moe || graphs.moe_router : graphs.mlp;
      }
      return has_mixer_graph;
    case Module::attention: return has_mixer_graph;
    case Module::mlp: return graphs.mlp;
    case Module::shared_expert: return graphs.moe || (graphs.moe_router && !shape.overlap_shared_expert);
    case Module::router:
      return graphs.moe ||
             (operation.label.starts_with("moe_permute") ? graphs.moe_preprocess : graphs.moe_router);
    case Module::experts: return graphs.moe || (graphs.moe_preprocess && operation.label == "moe_permute");
    default: return false;
  }
}

/// The kernels that mamba_ssm and flash-linear-attention launch for one scan.
double triton_launches(const Kernel* kernel) {
  if (const auto* scan = std::get_if<StateSpaceScan>(kernel)) {
    return scan->pass == Pass::forward ? 5 : 12;
  }
  if (const auto* rule = std::get_if<DeltaRule>(kernel)) {
    return rule->pass == Pass::forward ? 6 : 8;
  }
  return 1;
}

}  // namespace

HostWork host_work_of(const Operation& operation, const BlockShape& shape, const Experts& experts) {
  if (is_in_a_graph(operation, shape)) {
    return {0, 0};
  }
  const auto* kernel = std::get_if<Kernel>(&operation.work);
  const bool is_grouped =
      std::get_if<GroupedGemm>(kernel) != nullptr ||
      (operation.module == Module::experts && operation.label.ends_with(cast_label_ending));
  const int64_t local_experts = is_grouped ? experts.count / shape.ep : 0;
  // PyTorch's grouped GEMM is one kernel for all experts.
  return {operation.launches * (shape.library->has_triton_scans ? triton_launches(kernel) : 1),
          shape.library->engine != nullptr ? 0 : static_cast<double>(local_experts)};
}

}  // namespace plumbline::inline model
