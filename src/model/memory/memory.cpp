#include "model/memory/memory.hpp"

#include <algorithm>
#include <array>

#include "core/counts.hpp"
#include "core/units.hpp"

namespace plumbline {
namespace {

/// While a block runs, in either pass, the blocks before it hold what they kept and those after it nothing.
void append(BlockMemory& chunk, const BlockMemory& block, int64_t repeats) {
  const int64_t before_last =
      checked_sum({chunk.kept_bytes, checked_product({block.kept_bytes, repeats - 1})});
  chunk.kept_bytes = checked_sum({before_last, block.kept_bytes});
  chunk.forward_peak_bytes =
      std::max(chunk.forward_peak_bytes, checked_sum({before_last, block.forward_peak_bytes}));
  chunk.backward_peak_bytes =
      std::max(chunk.backward_peak_bytes, checked_sum({before_last, block.backward_peak_bytes}));
}

/// Layers that share one checkpoint: only the first keeps its input, and the backward pass rebuilds them all.
class CheckpointGroup {
 public:
  int64_t layers() const { return layers_; }

  void add(const CountedBlock& layer) {
    const BlockMemory& one = layer.memory;
    memory_.forward_peak_bytes =
        std::max(memory_.forward_peak_bytes, checked_sum({memory_.kept_bytes, one.forward_peak_bytes}));
    memory_.backward_peak_bytes =
        std::max(memory_.backward_peak_bytes, checked_sum({rebuilt_bytes_, one.backward_peak_bytes}));
    memory_.kept_bytes = layers_++ == 0 ? one.kept_bytes : memory_.kept_bytes;
    rebuilt_bytes_ = checked_sum({rebuilt_bytes_, layer.rebuilt_bytes});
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

/// The stage's distinct blocks, with their repeats.
std::vector<std::pair<const CountedBlock*, int64_t>> distinct_blocks(const StageWork& work) {
  std::vector<std::pair<const CountedBlock*, int64_t>> blocks;
  for (const Chunk& chunk : work.chunks) {
    for (const RepeatedBlock& repeated : chunk.blocks) {
      const auto known = std::find_if(blocks.begin(), blocks.end(),
                                      [&](const auto& entry) { return entry.first == repeated.block.get(); });
      (known != blocks.end() ? *known : blocks.emplace_back(repeated.block.get(), 0)).second +=
          repeated.repeats;
    }
  }
  return blocks;
}

/// To overlap TP, Transformer Engine registers a buffer of all tokens' rows for each of a layer's eight
/// gathers and four scatters. In fp8 the gathers' are narrow.
int64_t overlap_buffer_bytes(const Job& job, const Layout& layout, const Stage& stage) {
  if (!layout.overlaps.tensor_parallel || !stage.sequence_parallel) {
    return 0;
  }
  return checked_product({layout.micro_batch, job.sequence / stage.cp, job.model.hidden,
                          8 * element_bytes(job.precision) + 4 * element_bytes(job.tensor_type())});
}

/// Under ZeRO-2 and ZeRO-3 two layers are whole at a time: the one that runs, and the one that is on its way.
/// The embedding and the head stay gathered through the step.
int64_t unsharded_bytes(const Job& job, const Layout& layout, const Stage& stage, const StageWork& work) {
  ParameterCounts ends;
  std::array<int64_t, 2> largest_layers{};
  int64_t largest_end = 0;
  for (const auto& [block, repeats] : distinct_blocks(work)) {
    const ParameterCounts& counts = block->parameters;
    const int64_t sharded =
        (stage.dense_copies() > 1 ? counts.dense : 0) + (stage.expert_copies() > 1 ? counts.expert : 0);
    if (block->key.kind == BlockKind::embedding || block->key.kind == BlockKind::head) {
      ends.add(stage.dense_copies() > 1 ? counts : ParameterCounts(), 1);
      largest_end = std::max(largest_end, sharded);
      continue;
    }
    for (int64_t copy = 0; copy < std::min<int64_t>(repeats, 2); ++copy) {
      int64_t& smaller = *std::min_element(largest_layers.begin(), largest_layers.end());
      smaller = std::max(smaller, sharded);
    }
  }
  const int64_t layers = largest_layers[0] + largest_layers[1];
  const int64_t weights = layout.sharding == Sharding::weights ? ends.all() + layers : 0;
  return checked_sum({checked_product({weights, element_bytes(job.tensor_type())}),
                      checked_product({std::max(layers, largest_end), element_bytes(job.gradient_type())})});
}

}  // namespace

/// Products add weight gradients straight to their sums, but PyTorch must be handed a tensor all the same, so
/// Transformer Engine keeps one of each shape. It and PyTorch also give cuBLAS 32 MiB each.
int64_t gemm_buffer_bytes(const Job& job, const StageWork& work) {
  std::vector<std::pair<int64_t, int64_t>> shapes;
  int64_t elements = 0;
  for (const auto& [block, repeats] : distinct_blocks(work)) {
    for (const auto& shape : block->matrix_shapes) {
      if (std::find(shapes.begin(), shapes.end(), shape) == shapes.end()) {
        shapes.push_back(shape);
        elements += shape.first * shape.second;
      }
    }
  }
  return elements * element_bytes(job.tensor_type()) + 64 * mebibyte;
}

BlockMemory chunk_memory(const Chunk& chunk) {
  BlockMemory memory;
  CheckpointGroup group;
  for (const RepeatedBlock& repeated : chunk.blocks) {
    const CountedBlock& block = *repeated.block;
    if (chunk.checkpoint_span == 1 || !block.key.full_recompute) {
      group.close(memory);
      append(memory, block.memory, repeated.repeats);
      continue;
    }
    for (int64_t layer = 0; layer < repeated.repeats; ++layer) {
      group.add(block);
      if (group.layers() == chunk.checkpoint_span) {
        group.close(memory);
      }
    }
  }
  group.close(memory);
  return memory;
}

SchedulePeak replay_memory(std::span<const BlockMemory> chunks, const StageSchedule& schedule) {
  const StageSchedule order = schedule.shortened();
  for (const BlockMemory& chunk : chunks) {
    // So that no sum below can overflow.
    checked_product(
        {std::max(chunk.forward_peak_bytes, chunk.backward_peak_bytes), order.most_in_flight() + 1});
  }
  SchedulePeak peak;
  SchedulePeak now;
  const auto visit = [&](int64_t running_peak_bytes, const BlockMemory& running) {
    now.peak_bytes = now.kept_bytes - running.kept_bytes + running_peak_bytes;
    peak = now.peak_bytes > peak.peak_bytes ? now : peak;
  };
  // While neither direction changes its chunk, live bytes change by equal steps, and peak at an end.
  while (now.finished_backward_passes < order.passes()) {
    const bool goes_forward = now.forward_passes < order.passes();
    const bool goes_backward = now.forward_passes >= order.warm_up();
    const auto ahead = order.run_at(Pass::forward, goes_forward ? now.forward_passes : 0);
    const auto behind = order.run_at(Pass::backward, now.finished_backward_passes);
    const BlockMemory& forward = chunks[ahead.task.chunk];
    const BlockMemory& backward = chunks[behind.task.chunk];
    const int64_t rounds = std::min(goes_forward ? ahead.length : behind.length,
                                    goes_backward ? behind.length : order.warm_up() - now.forward_passes);
    const int64_t added = goes_forward ? forward.kept_bytes : 0;
    const int64_t released = goes_backward ? backward.kept_bytes : 0;
    const SchedulePeak start = now;
    for (const int64_t round : {int64_t{0}, rounds - 1}) {
      now.kept_bytes = start.kept_bytes + round * (added - released) + added;
      now.forward_passes = start.forward_passes + (goes_forward ? round + 1 : 0);
      now.finished_backward_passes = start.finished_backward_passes + (goes_backward ? round : 0);
      if (goes_forward) {
        visit(forward.forward_peak_bytes, forward);
      }
      if (goes_backward) {
        visit(backward.backward_peak_bytes, backward);
      }
    }
    now.kept_bytes -= released;
    now.finished_backward_passes += goes_backward ? 1 : 0;
  }
  return peak;
}

std::vector<int64_t> passes_in_flight(const SchedulePeak& peak, const StageSchedule& schedule,
                                      int64_t chunks) {
  const StageSchedule order = schedule.shortened();
  std::vector<int64_t> counts(chunks);
  const auto count = [&](Pass pass, int64_t passes, int64_t sign) {
    for (int64_t index = 0; index < passes;) {
      const auto [task, length] = order.run_at(pass, index);
      counts[task.chunk] += sign * std::min(length, passes - index);
      index += length;
    }
  };
  count(Pass::forward, peak.forward_passes, 1);
  count(Pass::backward, peak.finished_backward_passes, -1);
  return counts;
}

int64_t StageMemory::peak_bytes() const {
  return checked_sum({state_bytes(), activation_bytes, workspace_bytes, buffer_bytes});
}

StageMemory stage_memory(const Job& job, const Step& step, int64_t stage) {
  const StageWork& work = step.stages[stage];
  const Stage& degrees = step.layout.stages[stage];
  std::vector<BlockMemory> chunks(work.chunks.size());
  std::transform(work.chunks.begin(), work.chunks.end(), chunks.begin(), chunk_memory);
  const SchedulePeak peak = replay_memory(chunks, step.schedule(stage));
  const int64_t unsharded =
      step.layout.sharding >= Sharding::gradients ? unsharded_bytes(job, step.layout, degrees, work) : 0;
  const int64_t buffers =
      job.runtime == Runtime::megatron
          ? checked_sum({gemm_buffer_bytes(job, work), overlap_buffer_bytes(job, step.layout, degrees)})
          : 0;
  return {state_of(job, step.layout, degrees, work.parameters), peak.kept_bytes,
          checked_sum({peak.peak_bytes - peak.kept_bytes, unsharded}), buffers};
}

std::vector<StageMemory> step_memory(const Job& job, const Step& step) {
  std::vector<StageMemory> stages;
  stages.reserve(step.stages.size());
  for (int64_t stage = 0; stage < step.layout.pp(); ++stage) {
    stages.push_back(stage_memory(job, step, stage));
  }
  return stages;
}

StageMemory fullest_stage(const std::vector<StageMemory>& stages) {
  return *std::max_element(stages.begin(), stages.end(), [](const auto& left, const auto& right) {
    return left.peak_bytes() < right.peak_bytes();
  });
}

// Published Megatron-LM runs show 2 to 5 GB for the context and libraries, and 3% to 8% of allocator slack.
int64_t context_bytes(bool is_gpu) { return is_gpu ? 4 * gibibyte : 256 * mebibyte; }

int64_t slack_bytes(int64_t peak_bytes) { return peak_bytes / 20; }

}  // namespace plumbline
