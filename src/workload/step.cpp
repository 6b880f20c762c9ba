#include "workload/step.hpp"

#include <algorithm>
#include <array>

#include "core/counts.hpp"
#include "workload/blocks/blocks.hpp"
#include "workload/blocks/modules/gemma.hpp"
#include "workload/blocks/modules/key_selection.hpp"

namespace plumbline::inline workload {
namespace {

/// Fills the chunks in the model's order.
class ChunkWriter {
 public:
  ChunkWriter(const Job& job, const Layout& layout, BlockCache& cache)
      : job_(job),
        layout_(layout),
        cache_(cache),
        next_layer_(layout.slice ? layout.slice->first_layer : 0) {}

  void write(Chunk& chunk, int64_t number, ChunkPlace place) {
    const Stage& stage = layout_.stages[place.stage];
    const Recompute& recompute = stage.recompute;
    const bool is_uniform = recompute.is_uniform();
    const bool is_spaced = recompute.method == RecomputeMethod::every;
    chunk.blocks.reserve(2);
    if (number == 0 && layout_.has_embedding()) {
      add(chunk, block_key(BlockKind::embedding, job_, layout_, stage), 1);
    }
    const int64_t end = next_layer_ + stage.chunk_layers[place.chunk];
    int64_t recomputed_end = is_uniform ? end : std::min(end, next_layer_ + recompute.layers);
    while (next_layer_ < end) {
      // The run of plain layers ends at the next one that is recomputed.
      const int64_t plain_end = is_spaced ? std::min(end, round_up(next_layer_, recompute.layers)) : end;
      recomputed_end = !is_spaced ? recomputed_end : next_layer_ + (plain_end == next_layer_ ? 1 : 0);
      const bool is_recomputed = next_layer_ < recomputed_end;
      const int64_t offloaded_end = layout_.tuning.offloaded_layers;
      BlockKey key =
          block_key(BlockKind::layer, job_, layout_, stage, cache_.layers()[next_layer_], is_recomputed);
      key.is_offloaded = next_layer_ < offloaded_end;
      const int64_t run_end =
          std::min({cache_.layers().run_end(next_layer_), is_recomputed ? recomputed_end : plain_end,
                    key.is_offloaded ? offloaded_end : end});
      add(chunk, key, run_end - next_layer_);
      next_layer_ = run_end;
    }
    chunk.checkpoint_span = is_uniform ? std::max<int64_t>(recompute.layers, 1) : 1;

    if (place.chunk == layout_.vpp() - 1 && stage.mtp_layers > 0) {
      const LayerSpec kind = mtp_layer_spec(job_.model);
      add(chunk, block_key(BlockKind::mtp, job_, layout_, stage, kind, is_uniform), stage.mtp_layers);
      outputs_ += stage.mtp_layers;
    }
    if (number == layout_.pp() * layout_.vpp() - 1) {
      if (!layout_.slice || layout_.slice->has_head) {
        add(chunk, block_key(BlockKind::head, job_, layout_, stage), 1);
      }
      return;
    }
    // At the turn of a V, the next chunk is on the same stage.
    if (layout_.pipeline().place_of(number + 1).stage == place.stage) {
      return;
    }
    const int64_t positions = job_.sequence / stage.cp / (stage.sequence_parallel ? stage.tp : 1);
    const int64_t columns = job_.model.residual_width() + columns_beside_residual(job_.model, next_layer_) +
                            (outputs_ - 1) * job_.model.hidden;
    chunk.transfer = {{CollectiveKind::pt2pt, job_.tensor_type(),
                       checked_product({layout_.micro_batch, positions, columns})},
                      Group::pipeline};
  }

 private:
  void add(Chunk& chunk, BlockKey key, int64_t repeats) {
    key.delays_weight_gradients = layout_.schedule->splits_backward();
    const std::shared_ptr<const CountedBlock>*& latest = latest_.at(key.full_recompute ? 1 : 0);
    if (latest == nullptr || (*latest)->key != key) {
      latest = &cache_.block(key);
    }
    chunk.blocks.push_back({*latest, repeats});
  }

  const Job& job_;
  const Layout& layout_;
  BlockCache& cache_;
  /// The latest block that was not recomputed, and the latest that was. Most chunks use the same two.
  std::array<const std::shared_ptr<const CountedBlock>*, 2> latest_{};
  int64_t next_layer_;
  /// Counts the model's own output and those of the MTP layers so far.
  int64_t outputs_ = 1;
};

/// Describes the whole model for one sample on one device.
StageWork whole_model(Job job) {
  job.global_batch = 1;
  BlockCache cache(job.model);
  return outline_step(job, to_stages(job, {}), cache).stages.front();
}

/// A GEMM with a frozen weight has no weight gradient, and a block without a backward pass has neither
/// gradient.
double frozen_flops(const Block& block, const Architecture& model) {
  double flops = 0;
  for (const Operation& operation : block.forward) {
    const bool is_gemm = operation.tensors.size() > 1 && block.tensors[operation.tensors[1]].is_frozen;
    const bool only_goes_forward =
        block.backward.empty() || (model.vision.is_frozen && operation.module == Module::vision);
    flops += (only_goes_forward ? 2 : is_gemm ? 1 : 0) * total_flops({&operation, 1});
  }
  return flops;
}

}  // namespace

std::vector<std::pair<const CountedBlock*, int64_t>> StageWork::distinct_blocks() const {
  std::vector<std::pair<const CountedBlock*, int64_t>> blocks;
  for (const Chunk& chunk : chunks) {
    for (const RepeatedBlock& repeated : chunk.blocks) {
      const auto known = std::find_if(blocks.begin(), blocks.end(),
                                      [&](const auto& entry) { return entry.first == repeated.block.get(); });
      (known != blocks.end() ? *known : blocks.emplace_back(repeated.block.get(), 0)).second +=
          repeated.repeats;
    }
  }
  return blocks;
}

Step outline_step(const Job& job, Layout layout, BlockCache& cache) {
  Step step{.micro_batches = job.global_batch / layout.micro_batch / layout.stages.front().dp};
  step.stages.resize(layout.stages.size(), {std::vector<Chunk>(layout.vpp())});
  ChunkWriter writer(job, layout, cache);
  const PipelineShape pipeline = layout.pipeline();
  for (int64_t number = 0; number < pipeline.model_chunks(); ++number) {
    const ChunkPlace place = pipeline.place_of(number);
    StageWork& work = step.stages[place.stage];
    writer.write(work.chunks[place.chunk], number, place);
    for (const RepeatedBlock& repeated : work.chunks[place.chunk].blocks) {
      work.parameters.add(repeated.block->parameters, repeated.repeats);
    }
  }
  step.layout = std::move(layout);
  return step;
}

Step describe_step(const Job& job, Layout layout, BlockCache& cache) {
  Step step = outline_step(job, std::move(layout), cache);
  for (size_t index = 0; index < step.stages.size(); ++index) {
    const Stage& stage = step.layout.stages[index];
    StageWork& work = step.stages[index];
    work.update = describe_update(job, step.layout, stage, work.parameters);
    for (Chunk& chunk : work.chunks) {
      for (RepeatedBlock& repeated : chunk.blocks) {
        repeated.shard_traffic = describe_shard_traffic(job, step.layout, stage, repeated.block->parameters);
      }
    }
  }
  return step;
}

int64_t parameter_count(const Architecture& model, int64_t mtp_layers) {
  const int64_t padding = (padded_vocabulary(model, 1) - model.vocabulary) * model.hidden;
  Job job{.model = model, .sequence = 1, .mtp_layers = mtp_layers};
  job.model.vision = {};
  job.model.frozen_layers.clear();
  return whole_model(std::move(job)).parameters.all() - padding * (model.tied_embeddings ? 1 : 2);
}

int64_t trainable_parameter_count(const Job& job) {
  Job unpadded{.model = job.model,
               .sequence = job.sequence,
               .mtp_layers = job.mtp_layers,
               .fine_tuning = job.fine_tuning};
  unpadded.model.vocabulary_multiple = 1;
  return whole_model(std::move(unpadded)).parameters.all();
}

std::optional<int64_t> vision_parameter_count(const Architecture& model) {
  if (model.vision.layers == 0) {
    return std::nullopt;
  }
  Architecture seeing = model;
  seeing.vision.images = {1, 1, 1};
  seeing.vision.is_frozen = true;
  return count_parameters(embedding_block(seeing, {}), Module::vision).frozen;
}

double model_flops(const Job& job) {
  const StageWork whole = whole_model({.model = job.model,
                                       .sequence = job.sequence,
                                       .mtp_layers = job.mtp_layers,
                                       .fine_tuning = job.fine_tuning,
                                       .document_length = job.document_length});
  double forward_flops = 0;
  double spared_flops = 0;
  for (const RepeatedBlock& repeated : whole.chunks.front().blocks) {
    forward_flops += static_cast<double>(repeated.repeats) * total_flops(repeated.block->forward);
    spared_flops += static_cast<double>(repeated.repeats) *
                    (flops_spared_by_indexer(*repeated.block) + frozen_flops(*repeated.block, job.model));
  }
  return (3 * forward_flops - spared_flops) * static_cast<double>(job.global_batch);
}

}  // namespace plumbline::inline workload
