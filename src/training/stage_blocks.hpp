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
  /// Is given a position among the uses.
  using Hook = std::function<void(size_t)>;

  /// Prepares every kernel. `cache` is the one that the step came from. Throws Unsupported.
  StageBlocks(const StageWork& work, const std::vector<BlockUse>& uses, const FlatParameters& parameters,
              BlockCache& cache, Device& device, Stream& stream, const BlockPeers& peers,
              const Executor::Observer& observer);

  Buffer forward(const Action& action, const MicroBatch& batch, Buffer input, const Hook& before_block);
  Buffer backward(const Action& action, const MicroBatch& batch, Buffer gradient, const Hook& after_block);

  /// Whether the forward operations that run now are repeats.
  bool is_rebuilding() const { return is_rebuilding_; }
  /// Over all passes so far, the most rows that a layer's experts on this rank were sent, over the even
  /// share.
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
    /// For several: the same, keeping all that their backward passes need.
    std::vector<Runnable> rebuilt;
  };

  Buffer rebuild_and_go_back(const Span& span, const MicroBatch& batch, Executor::Activations& checkpoint,
                             Buffer gradient, const Hook& after_block);

  /// By the block's index.
  std::map<size_t, Executor> executors_;
  std::vector<std::vector<Span>> chunks_;
  /// By chunk and micro-batch, and then by span.
  std::map<std::pair<int64_t, int64_t>, std::vector<Executor::Activations>> kept_;
  bool is_rebuilding_ = false;
  double routing_imbalance_ = 0;
};

}  // namespace plumbline::inline training
