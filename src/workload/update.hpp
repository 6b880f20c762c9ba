#pragma once

#include <cstdint>
#include <vector>

#include "workload/blocks/block_cache.hpp"

// What is done with a rank's parameters: how their state is held, and how it is reduced and updated.

namespace plumbline::inline workload {

/// What one rank holds between steps.
struct StateBytes {
  int64_t weight_bytes = 0;
  int64_t gradient_bytes = 0;
  int64_t optimizer_bytes = 0;

  int64_t state_bytes() const;
};

StateBytes state_of(const Job& job, const Layout& layout, const Stage& stage, const ParameterCounts& counts);

/// What follows the last backward pass. Its operations act on the rank's flat buffers of all parameters.
struct Update {
  std::vector<Operation> reduce_gradients;
  std::vector<Operation> optimize;
};

Update describe_update(const Job& job, const Layout& layout, const Stage& stage,
                       const ParameterCounts& counts);

/// Megatron-LM's bucket: the last is reduced only after the backward pass, and the first is gathered before
/// the forward pass.
int64_t bucket_elements(const Stage& stage);

/// What ZeRO-2 and ZeRO-3 add to one block, for every micro-batch.
struct ShardTraffic {
  /// Before each of its two passes.
  std::vector<Operation> gather_weights;
  /// After its backward pass.
  std::vector<Operation> scatter_gradients;
};

ShardTraffic describe_shard_traffic(const Job& job, const Layout& layout, const Stage& stage,
                                    const ParameterCounts& block);

}  // namespace plumbline::inline workload
