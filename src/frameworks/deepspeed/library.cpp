#include "frameworks/deepspeed/library.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "frameworks/pytorch/rules.hpp"
#include "frameworks/pytorch/step_walk.hpp"
#include "frameworks/transformers/library.hpp"

namespace plumbline::inline frameworks {
namespace {

int64_t zero_share(const Layout& layout, const Stage& stage, Sharding from, int64_t count) {
  return layout.sharding >= from ? ceil_div(count, stage.dense_copies()) : count;
}

/// The model is cast to 16 bits, and the optimizer has a master copy in fp32. An offloaded optimizer also has
/// its gradients on the host, in fp32 and as they arrive.
StateBytes zero_state(const Job& job, const Layout& layout, const Stage& stage,
                      const ParameterCounts& counts) {
  const int64_t each = element_bytes(job.tensor_type());
  const int64_t updated = zero_share(layout, stage, Sharding::optimizer, counts.all());
  const int64_t whole_bytes =
      checked_product({counts.all() + counts.frozen_expert, each}) + frozen_dense_bytes(job, counts, each);
  StateBytes state{
      zero_share(layout, stage, Sharding::weights, whole_bytes),
      zero_share(layout, stage, Sharding::gradients, counts.all()) * element_bytes(job.gradient_type()),
      moment_bytes(job, updated, 4) + (each < 4 || layout.sharding != Sharding::none ? 4 * updated : 0)};
  if (job.optimizer_offload > 0) {
    state.host_bytes = std::exchange(state.optimizer_bytes, 0) + (4 + each) * updated;
    state.gradient_bytes = layout.sharding >= Sharding::gradients ? 0 : state.gradient_bytes;
  }
  state.host_bytes += job.offloads_weights ? std::exchange(state.weight_bytes, 0) : 0;
  return state;
}

/// ZeRO-3 gathers one module at a time, so this is the size of the largest in a block.
int64_t largest_module(const Job& job, const CountedBlock& block) {
  int64_t largest = block.parameters.expert + block.parameters.frozen_expert;
  for (const Tensor& tensor : block.tensors) {
    const int64_t halves = tensor.name == "mlp_up.weight" && job.model.gated_mlp ? 2 : 1;
    largest = std::max(largest, tensor.role == Role::parameter ? tensor.elements() / halves : 0);
  }
  return largest;
}

StepMoment zero_worst_moment(const Job& job, const Step& step, int64_t stage,
                             const StepMoment& /*activations*/) {
  const Layout& layout = step.layout;
  const Stage& degrees = layout.stages[stage];
  const ParameterCounts& counts = step.stages[stage].parameters;
  const std::vector<const CountedBlock*> blocks = blocks_in_order(step.stages[stage]);
  const ZeroBuckets buckets = buckets_of(job);
  const int64_t each = element_bytes(job.tensor_type());
  const int64_t gradient_bytes = zero_state(job, layout, degrees, counts).gradient_bytes;
  const bool is_zero_3 = layout.sharding == Sharding::weights;
  // ZeRO-3 allocates its shard of the gradients, and its bucket, once and for all.
  const bool is_carried = step.micro_batches > 1 || is_zero_3;
  const int64_t bucket_bytes =
      buckets.reduce * each * (layout.overlaps.gradient_reduction && !is_zero_3 ? 2 : 1);
  // A weight stays gathered from the forward pass if the parameters after it, met twice, are within the
  // distance.
  std::vector<int64_t> staying(blocks.size() + 1);
  for (size_t index = blocks.size(); is_zero_3 && index-- > 0;) {
    const ParameterCounts& own = blocks[index]->parameters;
    staying[index] = staying[index + 1] + own.all() + own.frozen;
  }
  const int64_t kept_weights = std::min(staying.front(), buckets.reuse_distance / 2);
  const StepMoment passes = walk_step(blocks, is_carried ? gradient_bytes : 0, [&](size_t index) {
    const CountedBlock& block = *blocks[index];
    const int64_t gathered =
        largest_module(job, block) + buckets.prefetch + std::max<int64_t>(kept_weights - staying[index], 0);
    const int64_t weight_bytes = is_zero_3 ? gathered * each : 0;
    const double share = counts.all() > 0
                             ? static_cast<double>(block.parameters.all()) / static_cast<double>(counts.all())
                             : 0;
    const bool is_whole = layout.sharding < Sharding::gradients;
    // A gradient that is larger than the bucket is reduced from a copy of its own.
    return BlockHolding{
        .forward = weight_bytes + (is_zero_3 ? bucket_bytes : 0),
        .backward = weight_bytes + bucket_bytes,
        .per_gradient = is_whole && !is_carried ? each : 0,
        .per_new_gradient = is_whole ? (is_carried ? each : 0) : 2 * each,
        .left_gradients = is_carried ? 0 : static_cast<int64_t>(share * static_cast<double>(gradient_bytes))};
  });
  // The update copies its gradients to fp32: all at once, or under ZeRO-3 one sub-group at a time.
  const int64_t updated =
      job.optimizer_offload > 0 ? 0 : zero_share(layout, degrees, Sharding::optimizer, counts.all());
  const int64_t update_bytes =
      is_zero_3 ? 4 * std::min(updated, buckets.sub_group) + bucket_bytes : (4 + each) * updated;
  return worse_of(passes, {gradient_bytes, 0, update_bytes});
}

void set_zero_defaults(const JobRequest& request, Job& job) {
  trainer_engine().set_defaults(request, job);
  job.fp32_weights = request.engine.fp32_weights.value_or(false) && job.tensor_type() != DataType::fp32;
}

std::optional<std::string> find_zero_violation(const Job& job) {
  const auto violation =
      first_refusal(job, {{job.fp32_weights, "--weights-dtype fp32, since the optimizer has the fp32 copy"},
                          {job.defers_reduction, "--defer-grad-reduce", "use --zero 1"}});
  return violation ? violation : find_trainer_violation(job);
}

std::optional<std::string> find_zero_layout_violation(const Job& job, const UniformLayout& layout) {
  const auto violation = first_refusal(job, {{job.offloads_weights && layout.sharding != Sharding::weights,
                                              "--offload-weights without ZeRO-3", "use --zero 3"},
                                             {job.optimizer_offload > 0 && layout.sharding == Sharding::none,
                                              "offload without ZeRO", "use --zero 2"}});
  return violation ? violation : find_trainer_violation(job, layout);
}

}  // namespace

ZeroBuckets buckets_of(const Job& job) {
  ZeroBuckets buckets = job.buckets;
  const int64_t square = job.model.hidden * job.model.hidden;
  buckets.reduce = buckets.reduce > 0 ? buckets.reduce : square;
  buckets.prefetch = buckets.prefetch > 0 ? buckets.prefetch : square * 9 / 10;
  return buckets;
}

const LayerLibrary& deepspeed_layers() {
  static const Engine engine = [] {
    Engine made = trainer_engine();
    made.set_defaults = set_zero_defaults;
    made.state_of = zero_state;
    made.worst_moment = zero_worst_moment;
    return made;
  }();
  static const LayerLibrary library = [] {
    LayerLibrary made = transformers_layers();
    made.name = "deepspeed";
    made.engine = &engine;
    made.find_job_violation = find_zero_violation;
    made.find_violation = find_zero_layout_violation;
    return made;
  }();
  return library;
}

Framework deepspeed_framework() {
  using enum Sharding;
  return trainer_framework("deepspeed", deepspeed_layers(), {gradients, optimizer, weights});
}

}  // namespace plumbline::inline frameworks
