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
  bool delays_weight_gradients = false;
  OffloadModules offloaded_modules;
  /// All of its saved activations go to host memory.
  bool is_offloaded = false;

  auto operator<=>(const BlockKey&) const = default;
};

/// Leaves settings that do not affect the block at their defaults, so that layouts share as many blocks as
/// possible. `layer` and `full_recompute` apply only to layers and MTP layers.
BlockKey block_key(BlockKind kind, const Job& job, const Layout& layout, const Stage& stage,
                   const LayerSpec& layer = {}, bool full_recompute = false);

/// Counts the parameters on one rank, including padding.
struct ParameterCounts {
  /// `dense` counts everything except the routed experts.
  int64_t dense = 0;
  int64_t expert = 0;
  /// The parts of `dense` that every TP rank holds whole, and that are the embedding's table.
  int64_t replicated = 0;
  int64_t embedding = 0;
  /// The part of `replicated` that each TP rank applies only to its own heads.
  int64_t shared_by_heads = 0;
  /// The parts of `dense` and `expert` that fp8 GEMMs use.
  int64_t fp8_dense = 0;
  int64_t fp8_expert = 0;
  /// The parts that are matrices of a layer, which Muon updates, and the FLOPs of one step of its iteration
  /// on them, in millions.
  int64_t matrix_dense = 0;
  int64_t matrix_expert = 0;
  int64_t muon_dense_mflops = 0;
  int64_t muon_expert_mflops = 0;
  /// These are in none of the counts above. A rank holds their weights, and nothing else for them.
  int64_t frozen = 0;
  /// The parts of `frozen` that are the routed experts, and the embedding's table.
  int64_t frozen_expert = 0;
  int64_t frozen_embedding = 0;
  /// The frozen dense weights, and experts, that are stored in NF4 or that fp8 GEMMs use.
  int64_t narrow_frozen_dense = 0;
  int64_t narrow_frozen_expert = 0;

  int64_t all() const { return dense + expert; }
  /// A rank has one embedding table, however many of its blocks use it.
  void add(const ParameterCounts& block, int64_t repeats);
};

/// Counts the parameters of the whole block, or of one module.
ParameterCounts count_parameters(const Block& block, std::optional<Module> module = std::nullopt);

/// What is alive while one operation of a backward pass runs.
struct BackwardMoment {
  int64_t activation_bytes = 0;
  /// The parameters whose gradients have been made so far, and the part that this operation makes.
  int64_t gradients = 0;
  int64_t new_gradients = 0;
};

/// A block with the totals that memory needs.
struct CountedBlock : Block {
  BlockKey key;
  /// Counts a cache's blocks from 0, so that callers can keep their own totals in a vector.
  size_t index = 0;
  ParameterCounts parameters;
  BlockMemory memory;
  /// The activations that the forward pass keeps when full recompute reruns it.
  int64_t rebuilt_bytes = 0;
  /// The saved activations that wait in host memory, which `memory.kept_bytes` leaves out.
  std::vector<TensorId> offloaded;
  int64_t offloaded_bytes = 0;
  /// The shapes of its weight matrices. For experts, each is the shape of one expert's matrix.
  std::vector<std::pair<int64_t, int64_t>> matrix_shapes;
  /// Only a library with an Engine needs these.
  std::vector<BackwardMoment> backward_moments;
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
