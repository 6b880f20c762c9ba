#pragma once

#include "workload/layout/layout.hpp"

namespace plumbline::inline frameworks {

/// Megatron-LM's layers, with Transformer Engine's kernels.
const LayerLibrary& megatron_layers();

/// Finds what those kernels cannot run, in a layout that can be described.
std::optional<std::string> find_kernel_violation(const Job& job, const UniformLayout& layout);

}  // namespace plumbline::inline frameworks
