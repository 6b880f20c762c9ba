#pragma once

#include "workload/blocks/block_cache.hpp"

// Blocks are written with fused kernels. These add what PyTorch's own operations keep and move beyond those.

namespace plumbline::inline frameworks {

/// Transformers writes its RMS norms and its attention masks out in PyTorch's operations too.
void adapt_to_transformers(Block& block, const Architecture& model, const BlockKey& key);
void adapt_to_torchtitan(Block& block, const Architecture& model, const BlockKey& key);

/// torch.utils.checkpoint, on the whole layer or by operation.
void checkpoint_layer(Block& block, const BlockKey& key);

}  // namespace plumbline::inline frameworks
