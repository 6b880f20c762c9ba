#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"
#include "transformer/layer_sweep.hpp"

namespace plumbline::inline transformer {

/// Prints a run's layers as EleutherAI's transformer_flops does: an "Estimate" from the blocks, or the
/// "Actual" times of whole layers. Backward rows have labels of their own, which its converter ignores.
std::string sizing_layers_text(const Run& run, const std::vector<LayerPoint>& points, bool by_block);

}  // namespace plumbline::inline transformer
