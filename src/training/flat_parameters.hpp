#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "training/layout_groups.hpp"
#include "transformer/executor.hpp"
#include "workload/step.hpp"

namespace plumbline::inline training {

/// One block in its place in the model.
struct BlockUse {
  const CountedBlock* block = nullptr;
  /// The prefix of its parameter names, such as "layers.3.". It is empty for the embedding and the head.
  std::string prefix;
  int64_t chunk = 0;
};

/// Lists a stage's blocks in the order of the forward pass.
std::vector<BlockUse> block_uses(const Step& step, int64_t stage);

/// Elements of a flat buffer.
struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

/// One rank's weights and gradients, in one buffer of each for the dense parameters and one for the experts'.
/// Frozen weights have two more buffers.
class FlatParameters {
 public:
  /// The parameters that one data-parallel group replicates. Those that ranks outside the group also hold
  /// come first, followed by each block's own.
  struct Pool {
    Group group = Group::data;
    bool is_frozen = false;
    /// Under ZeRO-3 this is the group's size, and the buffers, ranges and count below are those of one shard.
    int64_t shards = 1;
    /// Every TP rank holds all of `replicated`. `partial` is the part whose gradients those ranks must sum.
    Range replicated;
    Range partial;
    Range embedding;
    /// The range of each BlockUse's own parameters.
    std::vector<Range> own;
    /// The count includes padding to a multiple of the group's size.
    int64_t elements = 0;
    Buffer weights;
    Buffer gradients;
  };

  struct Slot {
    Tensor tensor;
    size_t pool = 0;
    /// Its place among the pool's elements, as if nothing were sharded.
    int64_t first = 0;
    /// The range around it that ZeRO-3 splits evenly over the ranks. A rank's part is stored from
    /// `unit.first / shards` on.
    Range unit;
  };

  /// Weights follow from the seed and their names, so every layout starts from the same model.
  FlatParameters(const std::vector<BlockUse>& uses, DataType type, Sharding sharding, uint64_t seed,
                 const LayoutGroups& groups, Device& device, Stream& stream);

  DataType type() const { return type_; }
  const std::array<Pool, 4>& pools() const { return pools_; }
  /// The key is the parameter's full name.
  const std::map<std::string, Slot>& slots() const { return slots_; }

  /// `tensor` is a parameter or its gradient.
  const Slot& slot_of(const std::string& prefix, const Tensor& tensor) const;
  /// The addresses of sharded parameters are left null.
  BlockInstance instantiate(const Block& block, const std::string& prefix) const;

 private:
  void lay_out(const std::vector<BlockUse>& uses, const LayoutGroups& groups);
  void fill(uint64_t seed, const LayoutGroups& groups, Device& device, Stream& stream);

  DataType type_;
  std::array<Pool, 4> pools_;
  std::map<std::string, Slot> slots_;
  /// A norm's backward kernel writes its weight's gradient even if that is frozen. Nothing reads this.
  Buffer unread_gradients_;
};

}  // namespace plumbline::inline training
