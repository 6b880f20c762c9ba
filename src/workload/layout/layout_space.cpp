#include "workload/layout/layout_space.hpp"

#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline workload {
namespace {

int64_t chunks_per_rank(const Architecture& model, const LayoutSpace& space, int64_t pp) {
  const LayerSplit& split = space.split;
  if (split.pattern) {
    return std::max<int64_t>(std::ssize(split.pattern->layers) / pp, 1);
  }
  const int64_t layers = model.layers + (split.counts_embedding ? 1 : 0) + (split.counts_loss ? 1 : 0);
  // The validator explains a PP that does not divide.
  if (!space.layers_per_chunk || layers % pp != 0) {
    const Schedule* schedule = space.schedule ? find_schedule(*space.schedule) : schedules().front();
    return space.vpp.value_or(schedule->fixed_chunks(pp).value_or(1));
  }
  if (layers / pp % *space.layers_per_chunk != 0) {
    throw InputError(
        "--num-layers-per-virtual-pipeline-stage {} does not divide the {} of a pipeline rank; use {}",
        *space.layers_per_chunk, counted(layers / pp, "layer"),
        std::gcd(layers / pp, *space.layers_per_chunk))
        .about({"num-layers-per-virtual-pipeline-stage", "pp"});
  }
  return layers / pp / *space.layers_per_chunk;
}

}  // namespace

UniformLayout fixed_layout(const Architecture& model, const LayoutSpace& space) {
  UniformLayout layout{
      .devices = space.devices,
      .tp = space.tp.value_or(1),
      .pp = space.pp.value_or(1),
      .micro_batch = space.micro_batch.value_or(1),
      .recompute = space.recompute.value_or(Recompute::none),
      .sequence_parallel = space.sequence_parallel.value_or(true),
      .sharding = space.sharding.value_or(Sharding::optimizer),
      .cp = space.cp.value_or(1),
      .ep = space.ep.value_or(1),
      .etp = space.etp,
      .vpp = chunks_per_rank(model, space, space.pp.value_or(1)),
      .interleave_group = space.interleave_group.value_or(0),
      .split = space.split,
      .context_exchange = space.context_exchange.value_or(default_context_exchange(model)),
      .overlaps = {space.overlap_tensor_parallel.value_or(false),
                   space.overlap_gradient_reduction.value_or(false),
                   space.overlap_weight_gather.value_or(false), space.overlap_pipeline.value_or(true)},
      .schedule = space.schedule ? find_schedule(*space.schedule) : schedules().front(),
      .replicas = space.replicas.value_or(1)};
  set_given_switches(model, space, layout);
  return layout;
}

void set_given_switches(const Architecture& model, const LayoutSpace& space, UniformLayout& layout) {
  layout.overlaps.expert_exchange = space.overlap_expert_exchange.value_or(false);
  layout.overlaps.delayed_weight_gradients = space.delay_weight_gradients.value_or(false);
  layout.overlaps.shared_expert = space.overlap_shared_expert.value_or(false);
  layout.tuning = {.dispatcher = space.dispatcher.value_or(Dispatcher::all_to_all),
                   .graphs = space.graphs.value_or(GraphScopes()),
                   .offloaded_modules = space.offloaded_modules,
                   .offloaded_layers = space.offloaded_layers};
  drop_idle_switches(model, layout);
}

void drop_idle_switches(const Architecture& model, UniformLayout& layout) {
  Overlaps& overlaps = layout.overlaps;
  Tuning& tuning = layout.tuning;
  const bool has_experts = model.has_experts();
  if (!has_experts || (layout.ep == 1 && layout.expert_tp() == 1)) {
    tuning.dispatcher = Dispatcher::all_to_all;
  }
  if (!has_experts || layout.ep == 1) {
    overlaps.expert_exchange = overlaps.delayed_weight_gradients = false;
  }
  if (!has_experts) {
    tuning.graphs.moe = tuning.graphs.moe_router = tuning.graphs.moe_preprocess = false;
    tuning.offloaded_modules.expert_fc1 = tuning.offloaded_modules.moe_act = false;
  }
  overlaps.shared_expert = overlaps.shared_expert && has_experts && model.experts.shared_width > 0;
  tuning.graphs.mlp = tuning.graphs.mlp && model.has_dense_mlp();
  tuning.graphs.mamba = tuning.graphs.mamba && model.use_of(mamba_mixer()) != nullptr;
}

}  // namespace plumbline::inline workload
