#pragma once

#include <cudnn.h>

#include <array>
#include <vector>

#include "workload/operations/kernel.hpp"

// cuDNN recognises attention by the exact pattern of a graph of plain operations, and runs it as one fused
// kernel. The patterns here are those that NVIDIA's cudnn-frontend submits.

namespace plumbline::cuda {

/// A tensor's role. `inside` is a virtual tensor, `constant` is passed by value, and the rest are in memory.
enum class Place {
  inside,
  constant,
  query,
  key,
  value,
  output,
  log_sum_exp,
  d_output,
  d_query,
  d_key,
  d_value,
  row_dots,
  d_query_sums,
  seed,
  seed_offset,
};

using Extents = std::array<int64_t, 4>;

struct GraphTensor {
  Place place = Place::inside;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Extents sizes{1, 1, 1, 1};
  /// The strides are in elements.
  Extents strides{1, 1, 1, 1};
  float constant = 0;
};

struct GraphNode {
  enum class Kind { matmul, pointwise, reduction, reshape, random };

  Kind kind = Kind::pointwise;
  /// Positions among the graph's tensors.
  std::vector<int> inputs;
  int output = 0;
  cudnnPointwiseMode_t function = CUDNN_POINTWISE_IDENTITY;
  /// The axis of a GEN_INDEX operation.
  int64_t axis = 0;
  cudnnReduceTensorOp_t reduction = CUDNN_REDUCE_TENSOR_ADD;
  /// The probability that a random element is 1.
  double probability = 0;
};

struct AttentionGraph {
  std::vector<GraphTensor> tensors;
  std::vector<GraphNode> nodes;
};

/// cuDNN needs a constant stride between query heads, which packed qkv lacks under grouped-query attention
/// with several groups. With one sample, the groups can act as the batch. Otherwise the queries and their
/// gradients are copied to a separate [tokens, query_heads, head_size] tensor, as in Megatron-LM.
bool has_queries_apart(const Heads& heads);

/// Keys and values start where their first ones lie in qkv.
AttentionGraph attention_graph(const Attention& attention);

}  // namespace plumbline::cuda
