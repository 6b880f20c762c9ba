#pragma once

#include <cstdint>
#include <vector>

#include "workload/operations/kernel.hpp"

namespace plumbline {

/// Each gives its kernels, in both passes and with every switch, at the sizes that it is handed.
std::vector<Kernel> gemms(int64_t batch, int64_t m, int64_t n, int64_t k);
std::vector<Kernel> fused_attention(const Heads& heads, int64_t window, float dropout);
std::vector<Kernel> head_kernels(const Heads& heads, int64_t window);
std::vector<Kernel> row_kernels(int64_t rows, int64_t columns);
std::vector<Kernel> expert_kernels(int64_t rows, int64_t columns, int64_t experts, int64_t top_k);

}  // namespace plumbline
