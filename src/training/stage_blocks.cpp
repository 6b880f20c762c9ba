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

StageBlocks::StageBlocks(const StageWork& work, const std::vector<BlockUse>& uses,
                         const FlatParameters& parameters, BlockCache& cache, Device& device, Stream& stream,
                         const BlockPeers& peers, const Executor::Observer& observer)
    : chunks_(work.chunks.size()) {
  const auto runnable = [&](const CountedBlock& block, const std::string& prefix) {
    const Block& described = block;
    return Runnable{
        &executors_.try_emplace(block.index, described, device, stream, peers, observer).first->second,
        parameters.instantiate(block, prefix)};
  };
  for (size_t index = 0; index < uses.size(); ++index) {
    const auto& [block, prefix, chunk] = uses[index];
    std::vector<Span>& spans = chunks_[chunk];
    const bool joins = block->key.full_recompute && !spans.empty() &&
                       uses[index - 1].block->key.full_recompute &&
                       std::ssize(spans.back().blocks) < work.chunks[chunk].checkpoint_span;
    Span& span = joins ? spans.back() : spans.emplace_back(Span{index});
    span.blocks.push_back(runnable(*block, prefix));
    while (joins && span.rebuilt.size() < span.blocks.size()) {
      const BlockUse& layer = uses[span.first_use + span.rebuilt.size()];
      span.rebuilt.push_back(
          runnable(*cache.block({BlockKind::layer, layer.block->key.shape}), layer.prefix));
    }
  }
}

Buffer StageBlocks::forward(const Action& action, const MicroBatch& batch, Buffer input,
                            const Hook& before_block) {
  std::vector<Executor::Activations>& kept = kept_[{action.chunk, action.micro_batch}];
  for (const Span& span : chunks_[action.chunk]) {
    for (size_t index = 0; index < span.blocks.size(); ++index) {
      before_block(span.first_use + index);
      Executor::Activations own;
      input = span.blocks[index].executor->forward(span.blocks[index].instance, batch, std::move(input), own);
      routing_imbalance_ = std::max(routing_imbalance_, imbalance_of(own.routing));
      if (index == 0) {
        kept.push_back(std::move(own));
      }
    }
  }
  return input;
}

Buffer StageBlocks::rebuild_and_go_back(const Span& span, const MicroBatch& batch,
                                        Executor::Activations& checkpoint, Buffer gradient,
                                        const Hook& after_block) {
  std::vector<Executor::Activations> kept(span.rebuilt.size());
  Buffer rows = std::move(checkpoint.buffers[*span.blocks.front().executor->block().input]);
  is_rebuilding_ = true;
  for (size_t index = 0; index < kept.size(); ++index) {
    rows = span.rebuilt[index].executor->forward(span.rebuilt[index].instance, batch, std::move(rows),
                                                 kept[index]);
  }
  is_rebuilding_ = false;
  rows = {};
  for (size_t index = kept.size(); index-- > 0;) {
    gradient = span.rebuilt[index].executor->backward(span.rebuilt[index].instance, batch,
                                                      std::move(gradient), kept[index]);
    after_block(span.first_use + index);
  }
  return gradient;
}

Buffer StageBlocks::backward(const Action& action, const MicroBatch& batch, Buffer gradient,
                             const Hook& after_block) {
  std::vector<Executor::Activations> kept =
      std::move(kept_.extract({action.chunk, action.micro_batch}).mapped());
  for (size_t index = kept.size(); index-- > 0;) {
    const Span& span = chunks_[action.chunk][index];
    if (span.rebuilt.empty()) {
      gradient =
          span.blocks[0].executor->backward(span.blocks[0].instance, batch, std::move(gradient), kept[index]);
      after_block(span.first_use);
    } else {
      gradient = rebuild_and_go_back(span, batch, kept[index], std::move(gradient), after_block);
    }
  }
  return gradient;
}

}  // namespace plumbline::inline training
