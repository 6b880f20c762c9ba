#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "workload/blocks/block_builder.hpp"
#include "workload/blocks/lifetimes.hpp"

namespace plumbline::inline workload {

enum class BlockKind { embedding, layer, mtp, head };

struct BlockKey {
  BlockKind kind = BlockKind::layer;
  BlockShape shape;
  bool full_recompute = false;

  auto operator<=>(const BlockKey&) const = default;
};

/// With all that does not concern the block at its default, so that layouts share as many blocks as they can.
/// The last two are for layers and MTP layers.
BlockKey block_key(BlockKind kind, const Job& job, const Layout& layout, const Stage& stage,
                   const LayerSpec& layer = {}, bool full_recompute = false);

/// On one rank, with padding.
struct ParameterCounts {
  /// All but the routed experts'.
  int64_t dense = 0;
  int64_t expert = 0;
  /// The parts of `dense` that every TP rank holds whole, and that are the embedding's table.
  int64_t replicated = 0;
  int64_t embedding = 0;
  /// The parts of each that fp8 products use.
  int64_t fp8_dense = 0;
  int64_t fp8_expert = 0;

  int64_t all() const { return dense + expert; }
  /// A rank has one embedding table, however many of its blocks use it.
  void add(const ParameterCounts& block, int64_t repeats);
};

/// Of the whole block, or of one of its modules.
ParameterCounts count_parameters(const Block& block, std::optional<Module> module = std::nullopt);

/// A block with the totals that memory needs.
struct CountedBlock : Block {
  BlockKey key;
  /// Counts a cache's blocks from 0, so that callers can keep their own totals in a vector.
  size_t index = 0;
  ParameterCounts parameters;
  BlockMemory memory;
  /// What its forward pass keeps when full recompute repeats it.
  int64_t rebuilt_bytes = 0;
  /// Of its weight matrices; for experts, of one.
  std::vector<std::pair<int64_t, int64_t>> matrix_shapes;
};

/// Describes each block of one model once.
class BlockCache {
 public:
  explicit BlockCache(Architecture model) : model_(std::move(model)), layers_(model_) {}

  const std::shared_ptr<const CountedBlock>& block(const BlockKey& key);
  size_t size() const { return blocks_.size(); }

  const LayerList& layers() const { return layers_; }

 private:
  Architecture model_;
  LayerList layers_;
  std::map<BlockKey, std::shared_ptr<const CountedBlock>> blocks_;
};

}  // namespace plumbline::inline workload
