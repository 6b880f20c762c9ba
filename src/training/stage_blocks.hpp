#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "training/flat_parameters.hpp"

namespace plumbline::inline training {

/// Runs a stage's chunks, block by block, and holds what each micro-batch keeps for its backward pass.
class StageBlocks {
 public:
  /// A hook receives the block's index among the stage's uses.
  using Hook = std::function<void(size_t)>;

  /// Prepares every kernel. `cache` is the one that the step came from. Throws Unsupported.
  StageBlocks(const StageWork& work, const std::vector<BlockUse>& uses, const FlatParameters& parameters,
              BlockCache& cache, Device& device, Stream& stream, const BlockPeers& peers,
              const Executor::Observer& observer);

  Buffer forward(const Action& action, const MicroBatch& batch, Buffer input, const Hook& before_block);
  Buffer backward(const Action& action, const MicroBatch& batch, Buffer gradient, const Hook& after_block);

  /// Whether the forward operations that are running now are recomputation.
  bool is_rebuilding() const { return is_rebuilding_; }
  /// The most tokens that this rank's experts have received in any pass, divided by an even share.
  double routing_imbalance() const { return routing_imbalance_; }

 private:
  struct Runnable {
    Executor* executor = nullptr;
    BlockInstance instance;
  };
  /// One block, or fully recomputed layers that share a checkpoint.
  struct Span {
    size_t first_use = 0;
    std::vector<Runnable> blocks;
    /// For a span of several layers, these variants keep the activations that the backward pass needs.
    std::vector<Runnable> rebuilt;
  };

  Buffer rebuild_and_go_back(const Span& span, const MicroBatch& batch, Executor::Activations& checkpoint,
                             Buffer gradient, const Hook& after_block);

  /// The key is the block's index in the cache.
  std::map<size_t, Executor> executors_;
  std::vector<std::vector<Span>> chunks_;
  /// The key is the chunk and the micro-batch, and the value has one entry per span.
  std::map<std::pair<int64_t, int64_t>, std::vector<Executor::Activations>> kept_;
  bool is_rebuilding_ = false;
  double routing_imbalance_ = 0;
};

}  // namespace plumbline::inline training
