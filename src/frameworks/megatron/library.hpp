#pragma once

#include "workload/layout/layout.hpp"

namespace plumbline::inline frameworks {

/// Megatron-LM's layers, with Transformer Engine's kernels.
const LayerLibrary& megatron_layers();

/// Finds what those kernels cannot run. The layout must already pass `find_shape_violation`.
std::optional<std::string> find_kernel_violation(const Job& job, const UniformLayout& layout);

}  // namespace plumbline::inline frameworks
