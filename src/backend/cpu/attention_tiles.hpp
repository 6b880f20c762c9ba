#pragma once

#include <array>
#include <cstdint>

#include "backend/cpu/host_memory.hpp"
#include "backend/device.hpp"

// How fused attention divides its work and lays out its scratch memory. A tile of scores is stored
// [keys, queries]: each vector lane follows one query, so the softmax needs no sums across lanes.

namespace plumbline::cpu {

inline constexpr int64_t block_queries = 64;
inline constexpr int64_t tile_keys = 96;

/// Up to `block_queries` neighbouring queries of one head: the unit of work.
struct QueryBlock {
  /// The index of the KV head, counted over the whole batch.
  int64_t group = 0;
  int64_t first_query = 0;
  int64_t queries = 0;
  /// The keys that any of the queries sees, [first_key, end_key).
  int64_t first_key = 0;
  int64_t end_key = 0;
  /// Where the first query's elements lie in qkv, in output and in log_sum_exp.
  int64_t query_offset = 0;
  int64_t output_offset = 0;
  int64_t statistics_offset = 0;
  std::array<uint32_t, block_queries> dropout_keys{};
};

int64_t blocks_per_group(const Heads& heads);

/// Blocks are numbered group by group, alternating cheap and expensive ones so that threads get equal work.
QueryBlock query_block(const Attention& attention, int64_t number, const KernelScalars& scalars);

/// Where a group's first key lies in qkv. Its value follows.
int64_t key_offset(const Heads& heads, int64_t group);

/// [sequence, padded head_size] and [sequence, padded value_size].
struct KeysAndValues {
  float* keys;
  float* values;
};

/// One thread's scratch memory. Tensors named `_t` are [size, block_queries].
struct AttentionScratch {
  AttentionScratch(const Attention& attention, int64_t lanes);

  /// Head sizes, padded with zeros to whole vectors.
  int64_t key_width;
  int64_t value_width;

  /// A copy of the group's keys and values, whose rows in qkv would evict each other from the cache.
  KeysAndValues group;
  /// Both are already scaled by 1/sqrt(head_size).
  float* query;
  float* query_t;
  float* scores;
  /// The block's output, or in the backward pass its query gradient.
  float* result;
  float* result_t;

  // Only the backward pass uses these.
  float* d_output;
  float* d_output_t;
  float* d_scores;
  KeysAndValues gradients;
  /// The gradients of a group that another thread began. They are added when all threads are done.
  KeysAndValues late_gradients;

 private:
  Scratch memory_{0};
};

}  // namespace plumbline::cpu
