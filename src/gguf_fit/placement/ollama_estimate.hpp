#pragma once

#include <vector>

#include "gguf_fit/placement/ollama_sizes.hpp"

namespace plumbline::inline gguf_fit {

/// The result of Ollama's EstimateGPULayers.
struct OllamaEstimate {
  /// These are all zero if no layer is placed.
  std::vector<DeviceLoad> gpus;
  DeviceLoad host;
  Count total_bytes;
  /// The compute graph's sizes, after Ollama has adjusted them to the library and the number of GPUs.
  Count full_graph_bytes;
  Count partial_graph_bytes;
};

int64_t ollama_margin_bytes(GpuLibrary library);

/// A separate projector's weights, if there are any, take the place of the model's own vision tower.
OllamaEstimate ollama_estimate(const OllamaSizes& sizes, const Serving& serving, Count projector_bytes,
                               const std::vector<int64_t>& free_bytes);

}  // namespace plumbline::inline gguf_fit
