#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline workload {

/// What a Megatron-LM layout string such as "Et|(tt|)*30L" says. The embedding is in the first chunk and the
/// loss in the last. Chunk j belongs to pipeline rank j % PP.
struct PipelinePattern {
  /// The layer count of each chunk, in the model's order.
  std::vector<int64_t> layers;
  /// Layers of multi-token prediction, and the chunk that holds them all.
  int64_t mtp_layers = 0;
  int64_t mtp_chunk = 0;

  bool operator==(const PipelinePattern&) const = default;
};

/// Throws InputError for a string that is wrong whatever the model.
PipelinePattern parse_pipeline_pattern(std::string_view text);

/// A short string that reads back as the same pattern.
std::string to_string(const PipelinePattern& pattern);

/// Splits the layers as evenly as possible, counting the embedding and the loss as a layer each. MTP layers
/// go in the last chunk.
PipelinePattern balanced_pattern(int64_t layers, int64_t chunks, int64_t mtp_layers = 0);

}  // namespace plumbline::inline workload
