#pragma once

#include "workload/blocks/block_builder.hpp"

namespace plumbline::inline frameworks {

/// These write the logits and the cross-entropy of the normalised rows, in the form that the shape's `loss`
/// names.
TensorId transformers_loss(BlockBuilder& builder, TensorId rows, const Architecture& model);
TensorId torchtitan_loss(BlockBuilder& builder, TensorId rows, const Architecture& model);
/// Its loss is compiled apart from its layers, and its first releases did not compile it.
TensorId legacy_torchtitan_loss(BlockBuilder& builder, TensorId rows, const Architecture& model);

}  // namespace plumbline::inline frameworks
