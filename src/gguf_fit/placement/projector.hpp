#pragma once

#include <optional>

#include "gguf_fit/placement/serving.hpp"
#include "gguf_fit/reader/gguf.hpp"

namespace plumbline::inline gguf_fit {

/// What llama.cpp allocates for a file of vision or audio encoders.
struct ProjectorNeeds {
  Count weight_bytes;
  /// This is an estimate for the largest input.
  Count compute_bytes;
  /// If images may have any size, this --image-max-tokens keeps them within the estimate.
  std::optional<int64_t> image_tokens;
};

ProjectorNeeds projector_needs(const Gguf& projector, GpuLibrary library, bool has_flash_attention);

}  // namespace plumbline::inline gguf_fit
