#pragma once

#include <optional>
#include <vector>

#include "gguf_fit/placement/model_keys.hpp"
#include "gguf_fit/placement/serving.hpp"

namespace plumbline::inline gguf_fit {

/// The sizes that Ollama (commit 4372d0bf) estimates for a model's parts, including its mistakes.
struct OllamaSizes {
  bool has_flash_attention = false;
  std::string cache_type;
  /// An entry is empty for a block without tensors.
  std::vector<std::optional<Count>> block_weight_bytes;
  std::vector<Count> block_cache_bytes;
  Count output_bytes;
  /// A vision tower in the model's own file, with its graph.
  Count vision_bytes;
  /// The compute graph's size under full and under partial offload.
  Count full_graph_bytes;
  Count partial_graph_bytes;
};

OllamaSizes ollama_sizes(const ModelKeys& keys, const Serving& serving);

}  // namespace plumbline::inline gguf_fit
