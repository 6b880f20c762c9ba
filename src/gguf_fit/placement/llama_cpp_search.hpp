#pragma once

#include <optional>
#include <vector>

#include "gguf_fit/placement/llama_cpp_buffers.hpp"

namespace plumbline::inline gguf_fit {

constexpr int64_t longest_context = int64_t{1} << 24;

/// Offloads as many layers as fit in the GPUs' `room_bytes`, with the fewest experts on the host. It uses one
/// GPU if that is enough, and otherwise maximises the least headroom. The GPUs keep their order.
Offload best_offload(const LlamaCppBuffers& buffers, const Serving& serving,
                     const std::vector<int64_t>& room_bytes);

/// The longest context, up to `longest_context`, at which every layer fits with its experts.
std::optional<int64_t> longest_whole_context(const LlamaCppModel& model, Serving serving,
                                             Count projector_bytes, const std::vector<int64_t>& room_bytes);

}  // namespace plumbline::inline gguf_fit
