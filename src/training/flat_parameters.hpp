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
  /// Of its parameters' names: "layers.3.", or nothing for the embedding and the head.
  std::string prefix;
  int64_t chunk = 0;
};

/// A stage's, in the order of the forward pass.
std::vector<BlockUse> block_uses(const Step& step, int64_t stage);

/// Elements of a flat buffer.
struct Range {
  int64_t first = 0;
  int64_t end = 0;

  int64_t size() const { return end - first; }
};

/// One rank's weights and gradients, in one buffer of each for the dense parameters and one for the experts'.
class FlatParameters {
 public:
  /// The parameters that one group of ranks holds copies of. First lie those that ranks outside it hold too,
  /// and then each block's own.
  struct Pool {
    Group group = Group::data;
    /// Whole on every TP rank; `partial` is the part of them whose gradients those ranks must add up.
    Range replicated;
    Range partial;
    Range embedding;
    /// By use.
    std::vector<Range> own;
    /// With padding to a multiple of the group's size.
    int64_t elements = 0;
    Buffer weights;
    Buffer gradients;
  };

  struct Slot {
    Tensor tensor;
    size_t pool = 0;
    int64_t first = 0;
  };

  /// Weights follow from the seed and their names, so every layout starts from the same model.
  FlatParameters(const std::vector<BlockUse>& uses, DataType type, uint64_t seed, const LayoutGroups& groups,
                 Device& device, Stream& stream);

  DataType type() const { return type_; }
  const std::array<Pool, 2>& pools() const { return pools_; }
  /// By full name.
  const std::map<std::string, Slot>& slots() const { return slots_; }

  BlockInstance instantiate(const Block& block, const std::string& prefix) const;

 private:
  void lay_out(const std::vector<BlockUse>& uses, const LayoutGroups& groups);

  DataType type_;
  std::array<Pool, 2> pools_;
  std::map<std::string, Slot> slots_;
};

}  // namespace plumbline::inline training
