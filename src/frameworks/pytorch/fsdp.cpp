#include "frameworks/pytorch/fsdp.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "frameworks/pytorch/step_walk.hpp"

namespace plumbline::inline frameworks {
namespace {

int64_t stored_bytes(const Job& job) { return job.fp32_weights ? 4 : element_bytes(job.tensor_type()); }

/// The bytes of each trained parameter, and so of its gradient. TRL casts QLoRA's adapters to 16 bits.
int64_t trained_bytes(const FsdpWrapping& wrapping, const Job& job) {
  const FineTuning& tuning = job.fine_tuning;
  return wrapping.has_fp32_adapters && tuning.has_lora() && !tuning.is_quantised ? 4 : stored_bytes(job);
}

/// One rank's part of a dense and of an expert's quantity.
int64_t shard_of(const Job& job, const Layout& layout, const Stage& stage, int64_t dense, int64_t expert) {
  if (layout.sharding == Sharding::none) {
    return dense + expert;
  }
  return ceil_div(dense, stage.dense_copies()) +
         (expert > 0 ? ceil_div(padded_experts(job, stage, expert), stage.expert_copies()) : 0);
}

/// A tied table's two gradients meet only at the embedding, where autograd adds them into a third tensor.
void hold_tied_gradient(const CountedBlock& block, int64_t bytes_each, BlockHolding& holding) {
  if (block.key.kind == BlockKind::embedding) {
    holding.per_gradient = 0;
    holding.per_new_gradient = 2 * bytes_each;
    holding.left_gradients = 0;
  } else if (block.key.kind == BlockKind::head) {
    holding.per_gradient = bytes_each;
    holding.left_gradients = block.parameters.all() * bytes_each;
  }
}

bool trains_tied_table(const Job& job, const StageWork& work) {
  return job.model.tied_embeddings && work.parameters.embedding > 0;
}

StepMoment ddp_moment(const FsdpWrapping& wrapping, const Job& job, const Step& step) {
  const StageWork& work = step.stages.front();
  const std::vector<const CountedBlock*> blocks = blocks_in_order(work);
  const int64_t each = trained_bytes(wrapping, job);
  const int64_t all_bytes = checked_product({work.parameters.all(), each});
  const bool accumulates = step.micro_batches > 1;
  // Autocast caches its 16-bit copies of trained weights until the forward pass ends, checkpointed or not.
  int64_t cached_bytes = 0;
  StepMoment worst = walk_step(blocks, accumulates ? all_bytes : 0, [&](size_t index) {
    const CountedBlock& block = *blocks[index];
    const int64_t earlier_casts = cached_bytes;
    if (block.key.shape.autocast != Autocast::none && block.key.full_recompute) {
      cached_bytes += 2 * block.parameters.all();
    }
    // Under autocast a gradient is made in 16 bits first.
    BlockHolding holding{
        .forward = earlier_casts,
        .per_gradient = accumulates ? 0 : each,
        .per_new_gradient = (accumulates ? each : 0) + (block.key.shape.autocast == Autocast::none ? 0 : 2),
        .left_gradients = accumulates ? 0 : block.parameters.all() * each};
    if (trains_tied_table(job, work)) {
      hold_tied_gradient(block, each, holding);
    }
    return holding;
  });
  // DDP's buckets are a second copy of every gradient.
  worst.workspace_bytes += step.layout.stages.front().dp > 1 ? all_bytes : 0;
  return worst;
}

/// The sizes of one FSDP2 unit, in bytes.
struct Unit {
  /// Its gathered weights, and the all-gather's own buffer, from which they are copied.
  int64_t weights = 0;
  int64_t gather_buffer = 0;
  /// Its whole gradients, their copy that is reduced, and this rank's shard.
  int64_t gradients = 0;
  int64_t reduce_buffer = 0;
  int64_t gradient_shard = 0;
};

class FsdpStage {
 public:
  FsdpStage(const FsdpWrapping& wrapping, const Job& job, const Step& step, int64_t stage)
      : wrapping_(wrapping),
        job_(job),
        step_(step),
        stage_(step.layout.stages[stage]),
        work_(step.stages[stage]),
        blocks_(blocks_in_order(work_)),
        gradient_bytes_(element_bytes(wrapping.has_wide_gradients ? job.gradient_type() : job.tensor_type())),
        is_tied_(job.model.tied_embeddings && !step.layout.is_pipelined()),
        accumulates_(step.micro_batches > 1),
        keeps_whole_gradients_(accumulates_ && job.defers_reduction) {
    for (const CountedBlock* block : blocks_) {
      earlier_weights_.push_back(units_.empty()
                                     ? 0
                                     : earlier_weights_.back() +
                                           (is_shared(units_.size() - 1) ? 0 : units_.back().weights));
      units_.push_back(unit_of(block->parameters));
    }
  }

  StepMoment worst() const {
    const Unit all = unit_of(work_.parameters);
    const int64_t carried_bytes = keeps_whole_gradients_ ? all.gradients
                                  : accumulates_         ? all.gradient_shard
                                                         : 0;
    return walk_step(blocks_, carried_bytes, [&](size_t index) { return holding_of(index); });
  }

  /// The stage's weights stay gathered, and its gradients whole, until its last backward pass.
  StepMoment worst_in_pipeline(const StepMoment& activations) const {
    const Unit all = unit_of(work_.parameters);
    const int64_t whole_gradients =
        checked_product({work_.parameters.all(), element_bytes(job_.gradient_type())});
    int64_t largest_reduction = 0;
    for (const Unit& unit : units_) {
      largest_reduction = std::max(largest_reduction, unit.reduce_buffer);
    }
    const int64_t held_bytes = all.weights + receive_buffer_bytes();
    return worse_of({whole_gradients, activations.kept_bytes, activations.workspace_bytes + held_bytes},
                    {whole_gradients, 0, held_bytes + 2 * largest_reduction});
  }

 private:
  Unit unit_of(const ParameterCounts& counts) const {
    const int64_t each = element_bytes(job_.tensor_type());
    const bool is_sharded = step_.layout.sharding != Sharding::none;
    const int64_t dense_bytes = counts.dense * each + frozen_dense_bytes(job_, counts, each);
    const int64_t experts = counts.expert + counts.frozen_expert;
    const int64_t padded = is_sharded ? padded_experts(job_, stage_, experts) : experts;
    const int64_t trained =
        counts.dense + (is_sharded ? padded_experts(job_, stage_, counts.expert) : counts.expert);
    const int64_t shard = shard_of(job_, step_.layout, stage_, counts.dense, counts.expert);
    return {dense_bytes + padded * each,
            !is_sharded ? 0
                        : (stage_.dense_copies() > 1 ? dense_bytes : 0) +
                              (stage_.expert_copies() > 1 ? padded * each : 0),
            counts.all() * gradient_bytes_, trained * element_bytes(job_.gradient_type()),
            job_.offloads_weights ? 0 : shard * trained_bytes(wrapping_, job_)};
  }

  /// Whether the block belongs to the one unit of a tied embedding and head, which stays gathered.
  bool is_shared(size_t index) const { return is_tied_ && (index == 0 || index + 1 == blocks_.size()); }

  int64_t receive_buffer_bytes() const {
    const Tensor& rows = blocks_.back()->tensors[blocks_.back()->input.value_or(blocks_.back()->output)];
    const int64_t micro_batches = wrapping_.keeps_receive_buffers ? step_.micro_batches : 1;
    return checked_product({2, micro_batches, step_.layout.vpp(), rows.bytes()});
  }

  BlockHolding holding_of(size_t index) const {
    const Unit& unit = units_[index];
    const bool is_head = index + 1 == blocks_.size();
    const bool reshards = step_.layout.sharding != Sharding::gradients;
    const Unit own = is_shared(index) ? Unit() : unit;
    const Unit before = index == 0 || is_shared(index - 1) ? Unit() : units_[index - 1];
    const Unit after = is_head || is_shared(index + 1) ? Unit() : units_[index + 1];
    const int64_t tables = !is_tied_ ? 0 : wrapping_.gathers_tied_twice ? 2 : 1;
    const int64_t others = tables * units_.front().weights + (reshards ? 0 : earlier_weights_[index]);
    // torchtitan's chunks run the head's backward pass within the loss, with its weights kept gathered.
    const bool is_in_loss = is_head && !wrapping_.has_loss_inside && job_.loss == LossKernel::chunked;
    const bool skips_embedding = wrapping_.sets_prefetch && reshards;
    // An all-gather's buffer is freed only when the next one has been allocated.
    const int64_t gathering =
        is_shared(index) ? (is_head ? before.gather_buffer : unit.gather_buffer) : unit.gather_buffer;
    const int64_t early = wrapping_.sets_prefetch && stage_.ep > 1 ? after.gather_buffer : 0;
    const int64_t prefetched =
        !reshards || is_in_loss || (index == 1 && skips_embedding) ? 0 : before.gather_buffer;
    const bool adds_in_place = wrapping_.has_wide_gradients && index > 0;
    BlockHolding holding{
        .before_forward = others + own.gather_buffer + std::max(before.gather_buffer, own.weights),
        .forward = others + own.weights + early + (is_head && !wrapping_.has_loss_inside ? 0 : gathering),
        .backward = others + (index == 0 && skips_embedding ? 0 : own.weights) + prefetched +
                    (keeps_whole_gradients_ ? 0 : after.reduce_buffer),
        .after_backward =
            others + prefetched + (keeps_whole_gradients_ ? 0 : own.gradients) + own.reduce_buffer,
        .per_gradient = keeps_whole_gradients_ ? 0 : gradient_bytes_,
        .per_new_gradient = keeps_whole_gradients_ && !adds_in_place ? gradient_bytes_ : 0,
        .left_gradients = accumulates_ ? 0 : unit.gradient_shard};
    holding.after_backward += is_in_loss ? own.weights + (is_tied_ ? unit.reduce_buffer : 0) : 0;
    if (trains_tied_table(job_, work_)) {
      hold_tied_gradient(*blocks_[index], gradient_bytes_, holding);
      holding.after_backward += index == 0 ? unit.reduce_buffer + unit.gradient_shard : 0;
    }
    return holding;
  }

  const FsdpWrapping& wrapping_;
  const Job& job_;
  const Step& step_;
  const Stage& stage_;
  const StageWork& work_;
  std::vector<const CountedBlock*> blocks_;
  int64_t gradient_bytes_;
  bool is_tied_;
  bool accumulates_;
  bool keeps_whole_gradients_;
  std::vector<Unit> units_;
  /// For each block, the gathered weights of those before it.
  std::vector<int64_t> earlier_weights_;
};

}  // namespace

StateBytes fsdp_state(const FsdpWrapping& wrapping, const Job& job, const Layout& layout, const Stage& stage,
                      const ParameterCounts& counts) {
  const int64_t each = trained_bytes(wrapping, job);
  const int64_t trained = shard_of(job, layout, stage, counts.dense, counts.expert);
  const int64_t frozen_bytes =
      shard_of(job, layout, stage, frozen_dense_bytes(job, counts, stored_bytes(job)),
               counts.frozen_expert * stored_bytes(job));
  // The Trainer has bitsandbytes keep the embedding's moments in fp32.
  const bool has_wide_table =
      job.optimizer_kind == OptimizerKind::adam8bit && layout.sharding == Sharding::none;
  const int64_t wide = has_wide_table ? counts.embedding : 0;
  const StateBytes state{checked_product({trained, each}) + frozen_bytes, trained * each,
                         moment_bytes(job, trained - wide, each) + 8 * wide};
  return job.offloads_weights ? StateBytes{.host_bytes = state.state_bytes()} : state;
}

StepMoment fsdp_worst_moment(const FsdpWrapping& wrapping, const Job& job, const Step& step, int64_t stage,
                             const StepMoment& activations) {
  if (wrapping.uses_ddp && step.layout.sharding == Sharding::none) {
    return ddp_moment(wrapping, job, step);
  }
  const FsdpStage units(wrapping, job, step, stage);
  return step.layout.is_pipelined() ? units.worst_in_pipeline(activations) : units.worst();
}

}  // namespace plumbline::inline frameworks
