#include "frameworks/pytorch/step_walk.hpp"

#include "core/counts.hpp"

namespace plumbline::inline frameworks {

std::vector<const CountedBlock*> blocks_in_order(const StageWork& work) {
  std::vector<const CountedBlock*> blocks;
  for (const Chunk& chunk : work.chunks) {
    for (const RepeatedBlock& repeated : chunk.blocks) {
      blocks.insert(blocks.end(), repeated.repeats, repeated.block.get());
    }
  }
  return blocks;
}

StepMoment worse_of(const StepMoment& first, const StepMoment& second) {
  return second.bytes() > first.bytes() ? second : first;
}

StepMoment walk_step(const std::vector<const CountedBlock*>& blocks, int64_t carried_bytes,
                     const std::function<BlockHolding(size_t)>& holding_of) {
  StepMoment worst;
  int64_t gradient_bytes = carried_bytes;
  int64_t kept_bytes = 0;
  // Of the running block's activations, as many count as kept as it keeps.
  const auto consider = [&](const CountedBlock& block, int64_t live_bytes, int64_t held_bytes,
                            int64_t made_bytes) {
    const int64_t own_bytes = std::min(live_bytes, block.memory.kept_bytes);
    worst = worse_of(worst, {gradient_bytes + made_bytes, checked_sum({kept_bytes, own_bytes}),
                             checked_sum({live_bytes - own_bytes, held_bytes})});
  };
  const auto input_bytes = [](const CountedBlock& block) {
    return block.input ? block.tensors[*block.input].bytes() : 0;
  };
  std::vector<BlockHolding> holdings;
  holdings.reserve(blocks.size());
  for (const CountedBlock* block : blocks) {
    const BlockHolding& holding = holdings.emplace_back(holding_of(holdings.size()));
    consider(*block, input_bytes(*block), holding.before_forward, 0);
    consider(*block, block->memory.forward_peak_bytes, holding.forward, 0);
    kept_bytes = checked_sum({kept_bytes, block->memory.kept_bytes});
  }
  for (size_t index = blocks.size(); index-- > 0;) {
    const CountedBlock& block = *blocks[index];
    const BlockHolding& holding = holdings[index];
    kept_bytes -= block.memory.kept_bytes;
    for (const auto& [activation_bytes, gradients, new_gradients] : block.backward_moments) {
      consider(block, activation_bytes, holding.backward + new_gradients * holding.per_new_gradient,
               gradients * holding.per_gradient);
    }
    gradient_bytes += holding.left_gradients;
    consider(block, input_bytes(block), holding.after_backward, 0);
  }
  return worst;
}

int64_t moment_bytes(const Job& job, int64_t parameters, int64_t bytes_each) {
  if (job.optimizer_kind == OptimizerKind::adam8bit) {
    // Each block of 256 has a scale in fp32.
    return 2 * (parameters + parameters / 64);
  }
  return checked_product({2, parameters, std::min(bytes_each, element_bytes(job.optimizer.first_moment))});
}

int64_t frozen_dense_bytes(const Job& job, const ParameterCounts& counts, int64_t bytes_each) {
  const int64_t packed = job.fine_tuning.is_quantised ? counts.narrow_frozen_dense : 0;
  return checked_product({counts.frozen - counts.frozen_expert - packed, bytes_each}) + nf4_bytes(packed);
}

}  // namespace plumbline::inline frameworks
