#pragma once

#include <cstdint>
#include <vector>

#include "workload/blocks/block_cache.hpp"

// Describes how a rank's parameter state is stored, reduced and updated.

namespace plumbline::inline workload {

/// What one rank holds between steps.
struct StateBytes {
  int64_t weight_bytes = 0;
  int64_t gradient_bytes = 0;
  int64_t optimizer_bytes = 0;
  /// What is offloaded to the host's memory, which `state_bytes` leaves out.
  int64_t host_bytes = 0;

  int64_t state_bytes() const;
};

StateBytes state_of(const Job& job, const Layout& layout, const Stage& stage, const ParameterCounts& counts);

/// What follows the last backward pass. Its operations act on the rank's flat buffers of all parameters.
struct Update {
  std::vector<Operation> reduce_gradients;
  std::vector<Operation> optimize;
  /// The parameters whose gradients go to the host, for the CPU to update.
  double offloaded_parameters = 0;
};

Update describe_update(const Job& job, const Layout& layout, const Stage& stage,
                       const ParameterCounts& counts);

/// Returns Megatron-LM's bucket size. The last bucket's reduction and the first bucket's gather cannot
/// overlap.
int64_t bucket_elements(const Stage& stage);

/// What ZeRO-2 and ZeRO-3 add to one block, for every micro-batch.
struct ShardTraffic {
  /// These run before the block's forward pass, and unless `gathers_again` is false before its backward pass.
  std::vector<Operation> gather_weights;
  /// These run after the block's backward pass.
  std::vector<Operation> scatter_gradients;
  bool gathers_again = true;
  /// What crosses the link to the host in each pass.
  int64_t forward_host_bytes = 0;
  int64_t backward_host_bytes = 0;
};

/// The ZeRO stage whose traffic a layout has. In a pipeline, FSDP2 has that of ZeRO-1.
Sharding traffic_sharding(const Job& job, Sharding sharding, bool is_pipelined);

ShardTraffic describe_shard_traffic(const Job& job, const Layout& layout, const Stage& stage,
                                    const ParameterCounts& block);

}  // namespace plumbline::inline workload
