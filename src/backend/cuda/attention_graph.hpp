#pragma once

#include <cudnn.h>

#include <array>
#include <vector>

#include "workload/operations/kernel.hpp"

// cuDNN recognises attention by the exact pattern of a graph of plain operations, and runs it as one fused
// kernel. The patterns here are those that NVIDIA's cudnn-frontend submits.

namespace plumbline::cuda {

/// Where a tensor is. All but the first two have an address on the device.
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
  /// In elements.
  Extents strides{1, 1, 1, 1};
  float constant = 0;
};

struct GraphNode {
  enum class Kind { product, pointwise, reduction, reshape, random };

  Kind kind = Kind::pointwise;
  /// Positions among the graph's tensors.
  std::vector<int> inputs;
  int output = 0;
  cudnnPointwiseMode_t function = CUDNN_POINTWISE_IDENTITY;
  /// Of an index.
  int64_t axis = 0;
  cudnnReduceTensorOp_t reduction = CUDNN_REDUCE_TENSOR_ADD;
  /// That a random element is 1.
  double probability = 0;
};

struct AttentionGraph {
  std::vector<GraphTensor> tensors;
  std::vector<GraphNode> nodes;
};

/// cuDNN wants one stride from each query head to the next, which qkv lacks when both its groups and their
/// queries are several. One sample's groups can pass for a batch. Otherwise the queries, and their gradients,
/// are in a [tokens, query_heads, head_size] tensor of their own, as in Megatron-LM.
bool has_queries_apart(const Heads& heads);

/// Keys and values start where their first ones lie in qkv.
AttentionGraph attention_graph(const Attention& attention);

}  // namespace plumbline::cuda
