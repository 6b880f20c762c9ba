#include "training/stage_blocks.hpp"

#include <algorithm>
#include <numeric>

namespace plumbline::inline training {
namespace {

double imbalance_of(const Routing& routing) {
  const auto total = [](const std::vector<int64_t>& rows) {
    return std::accumulate(rows.begin(), rows.end(), 0.0);
  };
  return routing.sent_rows.size() > 1 ? total(routing.received_rows) / total(routing.sent_rows) : 0;
}

}  // namespace

StageBlocks::StageBlocks(const StageWork& work, const std::vector<BlockUse>& uses, WeightShards& shards,
                         BlockCache& cache, Device& device, Stream& stream, const BlockPeers& peers,
                         const Executor::Observer& observer)
    : shards_(shards), chunks_(work.chunks.size()) {
  const auto executor_of = [&](const CountedBlock& block) {
    const Block& described = block;
    return &executors_.try_emplace(block.index, described, device, stream, peers, observer).first->second;
  };
  for (size_t use = 0; use < uses.size(); ++use) {
    const auto& [block, prefix, chunk] = uses[use];
    std::vector<Runnable>& blocks = chunks_[chunk];
    const bool joins = block->key.full_recompute && !blocks.empty() &&
                       uses[use - 1].block->key.full_recompute &&
                       std::cmp_less(blocks.back().after_checkpoint + 1, work.chunks[chunk].checkpoint_span);
    blocks.push_back(
        {use, executor_of(*block), executor_of(*block), joins ? blocks.back().after_checkpoint + 1 : 0});
    // Recompute only appends tensors to a block, so its instance serves the plain variant too.
    for (Runnable& layer : std::span(blocks).last(joins ? 2 : 0)) {
      BlockKey plain = uses[layer.use].block->key;
      plain.full_recompute = false;
      layer.backward = executor_of(*cache.block(plain));
    }
  }
}

Buffer StageBlocks::forward(const Action& action, const MicroBatch& batch, Buffer input,
                            const Hook& before_block) {
  std::vector<Executor::Activations>& kept = kept_[{action.chunk, action.micro_batch}];
  for (const Runnable& block : chunks_[action.chunk]) {
    before_block(block.use);
    shards_.run(block.use, Pass::forward, [&](const BlockInstance& instance) {
      input = block.forward->forward(instance, batch, std::move(input), kept.emplace_back());
    });
    routing_imbalance_ = std::max(routing_imbalance_, imbalance_of(kept.back().routing));
    if (block.after_checkpoint > 0) {
      kept.back() = {};
    }
  }
  return input;
}

void StageBlocks::rebuild(std::span<const Runnable> layers, const MicroBatch& batch,
                          std::span<Executor::Activations> kept) {
  Buffer rows = std::move(kept.front().buffers[*layers.front().forward->block().input]);
  is_rebuilding_ = true;
  for (size_t index = 0; index < layers.size(); ++index) {
    shards_.run(layers[index].use, Pass::forward, [&](const BlockInstance& instance) {
      rows = layers[index].backward->forward(instance, batch, std::move(rows), kept[index]);
    });
  }
  is_rebuilding_ = false;
}

Buffer StageBlocks::backward(const Action& action, const MicroBatch& batch, Buffer gradient,
                             const Hook& when_complete) {
  const std::span<const Runnable> blocks = chunks_[action.chunk];
  const std::span<Executor::Activations> kept = kept_.at({action.chunk, action.micro_batch});
  for (size_t index = blocks.size(); index-- > 0;) {
    const Runnable& block = blocks[index];
    if (action.pass == ChunkPass::weight_gradient) {
      shards_.run(block.use, Pass::backward, [&](const BlockInstance& instance) {
        block.backward->weight_gradients(instance, batch, kept[index]);
      });
    } else {
      // A layer that shares a checkpoint has no activations until they are rebuilt.
      if (const size_t first = index - block.after_checkpoint; kept[index].buffers.empty()) {
        rebuild(blocks.subspan(first, block.after_checkpoint + 1), batch, kept.subspan(first));
      }
      shards_.run(block.use, Pass::backward, [&](const BlockInstance& instance) {
        gradient = block.backward->backward(instance, batch, std::move(gradient), kept[index]);
      });
    }
    if (action.pass != ChunkPass::input_gradient) {
      when_complete(block.use);
    }
  }
  if (action.pass != ChunkPass::input_gradient) {
    kept_.erase({action.chunk, action.micro_batch});
  }
  return gradient;
}

}  // namespace plumbline::inline training
