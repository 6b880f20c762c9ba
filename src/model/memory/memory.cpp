#include "model/memory/memory.hpp"

#include <algorithm>
#include <array>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "core/units.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline model {
namespace {

/// While a block runs, the earlier blocks hold their saved activations. In the backward pass, the later ones
/// hold what their delayed weight gradients need.
void append(BlockMemory& chunk, const BlockMemory& block, int64_t repeats) {
  const auto beside_repeats = [&](int64_t own_bytes, int64_t other_bytes) {
    return checked_sum({chunk.kept_bytes, own_bytes, checked_product({other_bytes, repeats - 1})});
  };
  const int64_t delayed_bytes = checked_product({block.delayed_bytes, repeats});
  chunk = {
      beside_repeats(block.kept_bytes, block.kept_bytes),
      std::max(chunk.forward_peak_bytes, beside_repeats(block.forward_peak_bytes, block.kept_bytes)),
      std::max(checked_sum({chunk.backward_peak_bytes, delayed_bytes}),
               beside_repeats(block.backward_peak_bytes, std::max(block.kept_bytes, block.delayed_bytes))),
      checked_sum({chunk.delayed_bytes, delayed_bytes})};
}

/// Layers that share one checkpoint: only the first keeps its input, and the backward pass rebuilds them all.
class CheckpointGroup {
 public:
  int64_t layers() const { return layers_; }

  void add(const BlockMemory& one, int64_t rebuilt_bytes) {
    memory_.forward_peak_bytes =
        std::max(memory_.forward_peak_bytes, checked_sum({memory_.kept_bytes, one.forward_peak_bytes}));
    memory_.backward_peak_bytes = std::max(checked_sum({memory_.backward_peak_bytes, one.delayed_bytes}),
                                           checked_sum({rebuilt_bytes_, one.backward_peak_bytes}));
    memory_.delayed_bytes += one.delayed_bytes;
    memory_.kept_bytes = layers_++ == 0 ? one.kept_bytes : memory_.kept_bytes;
    rebuilt_bytes_ = checked_sum({rebuilt_bytes_, rebuilt_bytes});
  }

  void close(BlockMemory& chunk) {
    if (layers_ > 0) {
      append(chunk, memory_, 1);
      *this = {};
    }
  }

 private:
  BlockMemory memory_;
  int64_t rebuilt_bytes_ = 0;
  int64_t layers_ = 0;
};

/// Under ZeRO-2 and ZeRO-3, two layers are unsharded at a time: the one that runs and the one that is being
/// prefetched. The embedding and the head stay gathered throughout the step.
int64_t unsharded_bytes(const Job& job, const Layout& layout, const Stage& stage, const StageWork& work) {
  ParameterCounts ends;
  std::array<int64_t, 2> largest_layers{};
  std::array<int64_t, 2> largest_gradients{};
  int64_t largest_end = 0;
  for (const auto& [block, repeats] : work.distinct_blocks()) {
    const ParameterCounts& counts = block->parameters;
    const int64_t sharded =
        (stage.dense_copies() > 1 ? counts.dense : 0) + (stage.expert_copies() > 1 ? counts.expert : 0);
    const int64_t frozen = (stage.dense_copies() > 1 ? counts.frozen - counts.frozen_expert : 0) +
                           (stage.expert_copies() > 1 ? counts.frozen_expert : 0);
    if (block->key.kind == BlockKind::embedding || block->key.kind == BlockKind::head) {
      ends.add(stage.dense_copies() > 1 ? counts : ParameterCounts(), 1);
      largest_end = std::max(largest_end, sharded);
      continue;
    }
    for (int64_t copy = 0; copy < std::min<int64_t>(repeats, 2); ++copy) {
      for (const auto& [largest, count] :
           {std::pair(&largest_layers, sharded + frozen), {&largest_gradients, sharded}}) {
        int64_t& smaller = *std::ranges::min_element(*largest);
        smaller = std::max(smaller, count);
      }
    }
  }
  const int64_t weights = layout.sharding == Sharding::weights
                              ? ends.all() + ends.frozen + largest_layers[0] + largest_layers[1]
                              : 0;
  const int64_t gradients = std::max(largest_gradients[0] + largest_gradients[1], largest_end);
  return checked_sum({checked_product({weights, element_bytes(job.tensor_type())}),
                      checked_product({gradients, element_bytes(job.gradient_type())})});
}

/// Our own trainer gathers a block's weights only while it runs, and scatters its gradients at once.
BlockMemory with_gathered_weights(const CountedBlock& block, const Stage& stage) {
  const ParameterCounts& counts = block.parameters;
  const int64_t dense = stage.dense_copies() > 1 ? 1 : 0;
  const int64_t expert = stage.expert_copies() > 1 ? 1 : 0;
  const int64_t trained = dense * counts.dense + expert * counts.expert;
  const int64_t frozen = dense * (counts.frozen - counts.frozen_expert) + expert * counts.frozen_expert;
  const int64_t weight_bytes = checked_product({trained + frozen, element_bytes(block.key.shape.precision)});
  BlockMemory memory = block.memory;
  memory.forward_peak_bytes += weight_bytes;
  memory.backward_peak_bytes += weight_bytes + trained * element_bytes(DataType::fp32);
  return memory;
}

template <typename MemoryOf>
BlockMemory chunk_memory_with(const Chunk& chunk, const MemoryOf& memory_of) {
  BlockMemory memory;
  CheckpointGroup group;
  for (const RepeatedBlock& repeated : chunk.blocks) {
    const CountedBlock& block = *repeated.block;
    if (chunk.checkpoint_span == 1 || !block.key.full_recompute) {
      group.close(memory);
      append(memory, memory_of(block), repeated.repeats);
      continue;
    }
    for (int64_t layer = 0; layer < repeated.repeats; ++layer) {
      group.add(memory_of(block), block.rebuilt_bytes);
      if (group.layers() == chunk.checkpoint_span) {
        group.close(memory);
      }
    }
  }
  group.close(memory);
  return memory;
}

}  // namespace

BlockMemory chunk_memory(const Chunk& chunk) {
  return chunk_memory_with(chunk, [](const CountedBlock& block) { return block.memory; });
}

SchedulePeak replay_memory(std::span<const BlockMemory> chunks, PipelineShape shape, int64_t stage) {
  shape.micro_batches = shape.schedule->micro_batches_for_peak(shape, stage);
  for (const BlockMemory& chunk : chunks) {
    // This throws if any sum below could overflow.
    checked_product({std::max(chunk.forward_peak_bytes, chunk.backward_peak_bytes), shape.micro_batches + 1,
                     shape.chunks});
  }
  const ActionList list = shape.actions(stage);
  SchedulePeak now{.in_flight = std::vector<int64_t>(chunks.size())};
  SchedulePeak peak = now;
  int64_t delayed_bytes = 0;
  const auto hold = [&](const Action& action, int64_t times) {
    const BlockMemory& chunk = chunks[action.chunk];
    if (action.pass == ChunkPass::weight_gradient) {
      delayed_bytes -= times * chunk.delayed_bytes;
      return;
    }
    const int64_t change = action.pass == ChunkPass::forward ? times : -times;
    now.in_flight[action.chunk] += change;
    now.kept_bytes += change * chunk.kept_bytes;
    delayed_bytes += action.pass == ChunkPass::input_gradient ? times * chunk.delayed_bytes : 0;
  };
  const auto run = [&](const Action& action) {
    const BlockMemory& chunk = chunks[action.chunk];
    const bool is_forward = action.pass == ChunkPass::forward;
    hold(action, is_forward ? 1 : 0);
    now.peak_bytes = now.kept_bytes - chunk.kept_bytes + delayed_bytes +
                     (is_forward ? chunk.forward_peak_bytes : chunk.backward_peak_bytes);
    // A weight gradient only releases memory.
    if (now.peak_bytes > peak.peak_bytes && action.pass != ChunkPass::weight_gradient) {
      peak = now;
    }
    hold(action, is_forward ? 0 : 1);
  };
  // Live bytes change by equal steps from one repeat of a phase to the next, so they peak in its first or
  // last.
  for (const ActionList::Phase& phase : list.phases()) {
    const std::span<const Action> actions = list.actions_of(phase);
    std::ranges::for_each(actions, run);
    if (phase.repeats > 1) {
      std::ranges::for_each(actions, [&](const Action& action) { hold(action, phase.repeats - 2); });
      std::ranges::for_each(actions, run);
    }
  }
  return peak;
}

int64_t StageMemory::peak_bytes() const {
  return checked_sum({state_bytes(), activation_bytes, workspace_bytes, buffer_bytes});
}

StageMemory stage_memory(const Job& job, const Step& step, int64_t stage) {
  const StageWork& work = step.stages[stage];
  const Stage& degrees = step.layout.stages[stage];
  const bool gathers_each_block = job.library == &native_layers && step.layout.sharding == Sharding::weights;
  const auto memory_of = [&](const Chunk& chunk) {
    return !gathers_each_block ? chunk_memory(chunk)
                               : chunk_memory_with(chunk, [&](const CountedBlock& block) {
                                   return with_gathered_weights(block, degrees);
                                 });
  };
  const SchedulePeak peak = replay_memory(transformed(work.chunks, memory_of), step.pipeline(), stage);
  StageMemory memory{state_of(job, step.layout, degrees, work.parameters), peak.kept_bytes,
                     peak.peak_bytes - peak.kept_bytes,
                     job.library->buffer_bytes(job, step.layout, degrees, work),
                     runs_alone(job, degrees.devices() * step.layout.pp())};
  if (const Engine* engine = job.library->engine) {
    const StepMoment worst =
        engine->worst_moment(job, step, stage, {0, memory.activation_bytes, memory.workspace_bytes});
    memory.gradient_bytes = worst.gradient_bytes;
    memory.activation_bytes = worst.kept_bytes;
    memory.workspace_bytes = worst.workspace_bytes;
  } else if (step.layout.sharding >= Sharding::gradients && !gathers_each_block) {
    memory.workspace_bytes =
        checked_sum({memory.workspace_bytes, unsharded_bytes(job, step.layout, degrees, work)});
  }
  return memory;
}

std::vector<StageMemory> step_memory(const Job& job, const Step& step) {
  std::vector<StageMemory> stages;
  stages.reserve(step.stages.size());
  for (int64_t stage = 0; stage < step.layout.pp(); ++stage) {
    stages.push_back(stage_memory(job, step, stage));
  }
  return stages;
}

// Published Megatron-LM runs show 2 to 5 GB for the context and libraries, and 3% to 8% of allocator slack.
int64_t context_bytes(bool is_gpu, bool is_alone) {
  return !is_gpu ? 256 * mebibyte : is_alone ? gibibyte : 4 * gibibyte;
}

bool runs_alone(const Job& job, int64_t devices) { return job.library->engine != nullptr && devices == 1; }

int64_t slack_bytes(int64_t peak_bytes) { return peak_bytes / 20; }

}  // namespace plumbline::inline model
