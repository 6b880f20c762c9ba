#include "frameworks/megatron/switches.hpp"

#include <algorithm>

#include "frameworks/megatron/library.hpp"
#include "frameworks/megatron/model_parts.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline frameworks {
namespace {

/// The fused loss saves time, but holds four more bytes for each logit, which must not cost a layout.
bool has_room_to_fuse_loss(const Job& job, const Topology& machine) {
  constexpr double most_share = 0.03;
  return 4 * static_cast<double>(job.sequence) * static_cast<double>(job.model.vocabulary) <=
         most_share * static_cast<double>(machine.memory_bytes);
}

bool can_dispatch_once(const Job& job, const TuningOffer& offer, const UniformLayout& layout) {
  // They send rows in whole blocks, and every ETP rank would get its own copy over the network.
  constexpr int64_t row_multiple = 64;
  if (layout.ep == 1 || layout.expert_tp() > 1 || job.model.routed_width() % row_multiple != 0) {
    return false;
  }
  return offer.linked_devices % layout.ep == 0 || layout.ep % offer.linked_devices == 0;
}

/// Makes a change, and takes it back if Megatron-LM would refuse the result.
template <typename Change>
void if_launchable(const Job& job, UniformLayout& layout, const Change& change) {
  const Overlaps overlaps = layout.overlaps;
  const Tuning tuning = layout.tuning;
  change();
  if (find_switch_violation(job, layout)) {
    layout.overlaps = overlaps;
    layout.tuning = tuning;
  }
}

}  // namespace

void set_megatron_job(const JobRequest& request, const Topology& machine, const LayoutSpace& space,
                      Job& job) {
  if (!request.has_given_loss && has_room_to_fuse_loss(job, machine)) {
    job.loss = LossKernel::native_fusion;
  }
  if (!request.has_given_fp8_weights && job.precision == DataType::fp8 &&
      job.fp8_recipe != Fp8Recipe::nvfp4 && job.fp8_recipe != Fp8Recipe::blockwise &&
      job.optimizer_kind == OptimizerKind::adam && job.optimizer_offload == 0 &&
      space.sharding != Sharding::none) {
    job.fp8_weights = true;
  }
}

void set_megatron_switches(const Job& job, const LayoutSpace& space, UniformLayout& layout) {
  const TuningOffer& offer = space.offer.value();
  if (!job.model.has_experts()) {
    if (!space.overlap_tensor_parallel && !job.model.has_latent_attention()) {
      const bool is_refused = job.mtp_layers > 0 && needs_hybrid_model(job.model);
      layout.overlaps.tensor_parallel = !is_refused && layout.tp > 1 && layout.sequence_parallel &&
                                        offer.linked_devices % layout.tp == 0 &&
                                        element_bytes(job.tensor_type()) == 2;
    }
    return;
  }
  if (!space.overlap_tensor_parallel) {
    layout.overlaps.tensor_parallel = false;
  }
  if (!space.dispatcher && can_dispatch_once(job, offer, layout)) {
    if_launchable(job, layout, [&] { layout.tuning.dispatcher = offer.dispatcher; });
  }
  if (!space.overlap_expert_exchange && layout.ep > 1) {
    if_launchable(job, layout, [&] { layout.overlaps.expert_exchange = true; });
  }
  // The kernels before the exchange are many and short, and their shapes are fixed.
  if (!space.graphs && offer.dispatcher != Dispatcher::all_to_all) {
    if_launchable(job, layout, [&] {
      layout.tuning.graphs = {.moe_router = true, .moe_preprocess = true};
      // A shared index passes from layer to layer outside the tensors that a graph takes.
      layout.tuning.graphs.attn = layers_with(job.model, "shared_sparse_attention") == nullptr;
      layout.tuning.graphs.mamba = job.model.use_of(mamba_mixer()) != nullptr;
    });
  }
  // This gains least, so it comes last: a model with biases cannot have both it and the graphs.
  if (!space.delay_weight_gradients && layout.overlaps.expert_exchange) {
    if_launchable(job, layout, [&] { layout.overlaps.delayed_weight_gradients = true; });
  }
}

}  // namespace plumbline::inline frameworks
