#pragma once

#include "workload/architecture/architecture.hpp"
#include "workload/blocks/block_builder.hpp"

namespace plumbline::inline workload {

/// The names of the tensors that the data loader supplies.
constexpr const char* token_ids_name = "token_ids";
constexpr const char* labels_name = "labels";
/// Shared by the embedding and the head when they are tied.
constexpr const char* embedding_weight_name = "embedding.weight";
/// The name of a table's trained copy under LoRA starts with this.
constexpr const char* saved_table_prefix = "saved_";

Block embedding_block(const Architecture& model, const BlockShape& shape);

/// The parts leave out the norms and the skip connections.
enum class LayerPart { attention, mlp, whole };

inline bool has_part(const LayerSpec& layer, LayerPart part) {
  return part == LayerPart::whole ||
         (part == LayerPart::attention ? layer.has_mixer() : layer.feed_forward != FeedForward::none);
}

/// The layer must have the part.
Block layer_block(const Architecture& model, const BlockShape& shape, LayerPart part = LayerPart::whole);

/// One layer of multi-token prediction: the next tokens' embeddings, joined with its input, go through a
/// layer.
Block mtp_block(const Architecture& model, const BlockShape& shape);

/// The last norm, the logits and the loss, with those of each MTP layer's output.
Block head_block(const Architecture& model, const BlockShape& shape);

}  // namespace plumbline::inline workload
