#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "training/flat_parameters.hpp"
#include "training/step_clock.hpp"

namespace plumbline::inline training {

/// ZeRO-3: a block's weights are whole only while it runs, and its gradients are scattered at once. All ranks
/// of a stage make the same calls.
class WeightShards {
 public:
  using BlockPass = std::function<void(const BlockInstance&)>;

  WeightShards(const FlatParameters& parameters, const std::vector<BlockUse>& uses,
               const LayoutGroups& groups, Device& device, Stream& stream, StepClock& clock);

  /// Runs one pass of a block with all of its parameters in place. After a backward pass, this rank's
  /// gradient shards have grown by the sum over the ranks.
  void run(size_t use, Pass pass, const BlockPass& block_pass);

 private:
  /// One of a block's units, with the tensors that lie in it and their offsets in elements.
  struct Unit {
    const FlatParameters::Pool* pool = nullptr;
    Range range;
    std::vector<std::pair<TensorId, int64_t>> weights;
    std::vector<std::pair<TensorId, int64_t>> gradients;
  };

  struct BlockUnits {
    BlockInstance instance;
    std::vector<Unit> units;
  };

  Buffer gather(const Unit& unit);
  void scatter(const Unit& unit, const Buffer& gradients);

  DataType type_;
  const LayoutGroups& groups_;
  Device& device_;
  Stream& stream_;
  StepClock& clock_;
  std::vector<BlockUnits> blocks_;
  /// The kernels that add a part to a gradient's shard, by their elements.
  std::map<int64_t, std::unique_ptr<PreparedKernel>> sums_;
};

}  // namespace plumbline::inline training
