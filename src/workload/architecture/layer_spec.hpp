#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workload/architecture/architecture.hpp"

namespace plumbline::inline workload {

class BlockBuilder;

/// A size that a parallel degree must divide, with the words for it, such as "{} attention heads".
struct SplitSize {
  int64_t size = 0;
  const char* words = "";
};

/// The part of a layer that mixes tokens. Each is defined beside its module, in `workload/blocks/modules`.
struct Mixer {
  using SplitSizes = std::vector<SplitSize> (*)(const Architecture&, int64_t tp);

  /// Plan files and measurement keys store it.
  std::string_view name;
  /// The module takes a tensor of token rows and returns one, without the bias of its last GEMM.
  size_t (*write)(BlockBuilder& builder, size_t rows, const Architecture& model) = nullptr;
  SplitSizes split_by_tp = nullptr;
  /// Transformer Engine fuses a norm into the linear layer after it, and such a norm cannot be recomputed
  /// alone.
  bool fuses_its_norm = true;

  // The rest is for mixers other than attention, which a model lists in `other_mixers`.

  /// The sizes that the model must give it.
  std::vector<std::string> size_names;
  /// Sizes that may be absent or 0. A switch is one of these, and is on at 1.
  std::vector<std::string> optional_size_names;
  /// Its operations' labels, up to the first dot. They are names for `transformerbench --blocks`.
  std::vector<std::string> labels;
  /// If this is null, it cannot run under context parallelism.
  SplitSizes split_by_cp = nullptr;
  /// The layer libraries that have it, besides our own. A job under any other is refused.
  std::vector<std::string_view> libraries;
  /// Says what is wrong with its sizes, if anything is.
  std::optional<std::string> (*find_fault)(const Architecture&) = nullptr;
  /// It ends in attention's output projection, so the model's `output_bias` applies.
  bool has_attention = true;
  /// Names the part of it for which other kernels stand in, if any do, such as "sparse attention".
  std::string_view stand_in;
  /// If the model's last layer has it, an MTP layer has this one instead.
  const Mixer* in_mtp = nullptr;
  /// It takes a result of an earlier layer, such as its keys.
  bool reads_an_earlier_layer = false;

  /// Whether it is the attention that a layer has unless `other_mixers` gives it another.
  bool is_attention() const;
  /// The name as it reads in a sentence.
  std::string title() const;
};

const Mixer& attention_mixer();
const Mixer& latent_attention_mixer();
/// The mixer of `layers_without_mixer`. It has no module, and is not among `mixers`.
const Mixer& no_mixer();
const Mixer& mamba_mixer();
/// Mamba-2 and attention read the same rows, and their results are added (Falcon-H1). It has Mamba's sizes.
const Mixer& mamba_and_attention_mixer();
const Mixer& delta_net_mixer();
const std::vector<const Mixer*>& mixers();
/// Returns null for an unknown name.
const Mixer* find_mixer(std::string_view name);

/// Whether any layer has the mixer that a layer has by default.
bool has_plain_attention(const Architecture& model);

/// The sizes of all of the model's mixers that TP must divide.
std::vector<SplitSize> mixer_sizes_split_by_tp(const Architecture& model, int64_t tp);

enum class FeedForward { dense, experts, none, wide_dense };

/// Describes how a layer differs from the model's other layers. Its sizes come from the Architecture.
struct LayerSpec {
  const Mixer* mixer = &attention_mixer();
  FeedForward feed_forward = FeedForward::dense;
  /// The sliding window's size in tokens, or 0 for full attention.
  int64_t window = 0;
  bool is_unrotated = false;
  bool is_frozen = false;

  bool has_mixer() const { return mixer != &no_mixer(); }
  bool has_experts() const { return feed_forward == FeedForward::experts; }

  auto operator<=>(const LayerSpec&) const = default;
};

/// Layers count from 0.
LayerSpec layer_spec(const Architecture& model, int64_t layer);
/// An MTP layer is like the model's last. If that has Mamba or only one part, it has the model's last
/// attention and its last MLP, as in Nemotron 3.
LayerSpec mtp_layer_spec(const Architecture& model);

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
