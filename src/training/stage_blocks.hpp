#pragma once

#include <functional>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "training/weight_shards.hpp"

namespace plumbline::inline training {

/// Runs a stage's chunks, block by block, and holds what each micro-batch keeps for its backward pass.
class StageBlocks {
 public:
  /// A hook receives the block's index among the stage's uses.
  using Hook = std::function<void(size_t)>;

  /// Prepares every kernel. `cache` is the one that the step came from. Throws Unsupported.
  StageBlocks(const StageWork& work, const std::vector<BlockUse>& uses, WeightShards& shards,
              BlockCache& cache, Device& device, Stream& stream, const BlockPeers& peers,
              const Executor::Observer& observer);

  Buffer forward(const Action& action, const MicroBatch& batch, Buffer input, const Hook& before_block);
  /// Runs a whole backward pass, or either part. It calls `when_complete` once a block's gradients are.
  Buffer backward(const Action& action, const MicroBatch& batch, Buffer gradient, const Hook& when_complete);

  /// Whether the forward operations that are running now are recomputation.
  bool is_rebuilding() const { return is_rebuilding_; }
  /// The most tokens that this rank's experts have received in any pass, divided by an even share.
  double routing_imbalance() const { return routing_imbalance_; }

 private:
  struct Runnable {
    size_t use = 0;
    Executor* forward = nullptr;
    /// For layers that share a checkpoint, this variant keeps the activations that the backward pass needs.
    /// Otherwise it is `forward`.
    Executor* backward = nullptr;
    /// Its place among the layers that share a checkpoint, of which only the first keeps its input.
    size_t after_checkpoint = 0;
  };

  /// Runs the forward pass of layers that share a checkpoint again.
  void rebuild(std::span<const Runnable> layers, const MicroBatch& batch,
               std::span<Executor::Activations> kept);

  WeightShards& shards_;
  /// The key is the block's index in the cache.
  std::map<size_t, Executor> executors_;
  std::vector<std::vector<Runnable>> chunks_;
  /// The key is the chunk and the micro-batch, and the value has one entry per block.
  std::map<std::pair<int64_t, int64_t>, std::vector<Executor::Activations>> kept_;
  bool is_rebuilding_ = false;
  double routing_imbalance_ = 0;
};

}  // namespace plumbline::inline training
