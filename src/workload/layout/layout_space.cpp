#include "workload/layout/layout_space.hpp"

#include <numeric>

#include "core/error.hpp"
#include "core/text.hpp"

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
    return space.vpp.value_or(1);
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
  return {.devices = space.devices,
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
          .schedule = space.schedule ? find_schedule(*space.schedule) : schedules().front()};
}

}  // namespace plumbline::inline workload
