#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "workload/architecture/architecture.hpp"

namespace plumbline::inline workload {

/// The part of a layer that mixes tokens. Each has a module in `workload/blocks/modules`.
enum class Mixer { attention, latent_attention };

enum class FeedForward { dense, experts };

/// Describes how a layer differs from the model's other layers. Its sizes come from the Architecture.
struct LayerSpec {
  Mixer mixer = Mixer::attention;
  FeedForward feed_forward = FeedForward::dense;
  /// The sliding window's size in tokens, or 0 for full attention.
  int64_t window = 0;

  bool has_experts() const { return feed_forward == FeedForward::experts; }

  auto operator<=>(const LayerSpec&) const = default;
};

/// Layers count from 0.
LayerSpec layer_spec(const Architecture& model, int64_t layer);

/// A model as a list of layers. Equal layers share a kind, and the kinds are numbered as they first appear,
/// so callers can keep a figure for each kind in a vector.
class LayerList {
 public:
  struct Kind {
    LayerSpec spec;
    int64_t count = 0;
  };

  explicit LayerList(const Architecture& model);

  int64_t size() const { return std::ssize(layers_); }
  const std::vector<Kind>& kinds() const { return kinds_; }
  size_t kind_of(int64_t layer) const { return layers_.at(layer).kind; }
  const LayerSpec& operator[](int64_t layer) const { return kinds_[kind_of(layer)].spec; }
  /// The first layer after this one that is of another kind, or else the layer count.
  int64_t run_end(int64_t layer) const { return layers_.at(layer).run_end; }
  /// How many of the layers [first, end) are of this kind.
  int64_t count_between(size_t kind, int64_t first, int64_t end) const {
    return counts_before_[kind][end] - counts_before_[kind][first];
  }

 private:
  struct Layer {
    size_t kind = 0;
    int64_t run_end = 0;
  };

  std::vector<Kind> kinds_;
  std::vector<Layer> layers_;
  /// `counts_before_[kind][layer]` counts the layers of that kind that come before `layer`.
  std::vector<std::vector<int64_t>> counts_before_;
};

}  // namespace plumbline::inline workload
