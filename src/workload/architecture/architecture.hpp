#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "workload/architecture/vision_tower.hpp"
#include "workload/operations/kernel.hpp"

namespace plumbline::inline workload {

constexpr int64_t most_layers = 100'000;

/// Multi-head latent attention, which a model has if `kv_rank` is above 0. Its head size counts the rotary
/// part of a key, which all heads share.
struct LatentAttention {
  /// This is 0 if queries are not compressed.
  int64_t query_rank = 0;
  int64_t kv_rank = 0;
  int64_t value_size = 0;

  bool operator==(const LatentAttention&) const = default;
};

/// YaRN's stretching of rotary positions, which a model has if `factor` is not 1.
struct Yarn {
  double factor = 1;
  int64_t original_positions = 4096;
  double beta_fast = 32;
  double beta_slow = 1;
  double mscale = 1;
  double mscale_all_dim = 0;
  bool truncate = true;

  bool operator==(const Yarn&) const = default;
};

/// How a router spreads tokens over the experts.
struct Balancing {
  /// A token chooses among the experts of its `top_groups` best groups.
  int64_t groups = 1;
  int64_t top_groups = 1;
  /// Routing uses a per-expert bias that follows the load and is not trained (auxiliary-loss-free balancing).
  bool load_bias = false;
  double loss_weight = 0;
  bool loss_per_sequence = false;

  bool operator==(const Balancing&) const = default;
};

/// The MLPs that replace the dense one in `layers`.
struct Experts {
  std::vector<int64_t> layers;
  int64_t count = 0;
  int64_t top_k = 0;
  int64_t width = 0;
  /// The width of the shared expert, which every token passes through, or 0 if there is none.
  int64_t shared_width = 0;
  bool shared_gate = false;
  RouterScore score = RouterScore::softmax;
  bool normalize = false;
  float scale = 1;
  Balancing balancing;
  /// The router and the experts have biases, even if the dense MLP has none.
  bool bias = false;
  /// The routed experts work on rows of this width, between two linear layers. It is 0 for the hidden size.
  int64_t latent_size = 0;
  /// The layers keep their dense MLP, and add its result to the experts', each with norms of its own (Gemma
  /// 4).
  bool beside_dense_mlp = false;
  /// In this many of the first layers, a table gives each token id its experts. The router still weighs them.
  int64_t hash_layers = 0;
  /// A score is sqrt(softplus(logit)), for which a `score` of sigmoid stands in.
  bool sqrt_softplus = false;

  bool operator==(const Experts&) const = default;
};

/// A second, narrow embedding of the token for each layer, which a model has if `width` is above 0.
struct LayerEmbeddings {
  int64_t width = 0;
  int64_t vocabulary = 0;

  bool operator==(const LayerEmbeddings&) const = default;
};

struct Mixer;

/// The layers that have a mixer in place of attention, and that mixer's sizes by name.
struct MixerLayers {
  const Mixer* mixer = nullptr;
  std::vector<int64_t> layers;
  std::map<std::string, int64_t> sizes;

  bool operator==(const MixerLayers&) const = default;
};

/// Where a model was read from, which gives its modules their names. Two models may be equal whatever theirs.
struct ModelOrigin {
  /// The family's name in Transformers. It is empty for a model that no config gave.
  std::string model_type;
  /// The folder of its config.json, or the name on Hugging Face by which it was asked for.
  std::string location;

  bool operator==(const ModelOrigin& /*other*/) const { return true; }
};

/// A decoder-only language model. The defaults are GPT-2's style.
struct Architecture {
  std::string name;
  int64_t layers = 0;
  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t mlp_width = 0;
  int64_t vocabulary = 0;
  int64_t max_positions = 0;
  /// Each tensor-parallel rank's part of the vocabulary is padded to a multiple of this.
  int64_t vocabulary_multiple = 128;

  NormKind norm = NormKind::layer;
  float norm_epsilon = 1e-5F;
  /// A norm's weight is stored as its difference from 1. That changes checkpoints, and no cost.
  bool zero_centred_norms = false;
  ActivationFunction activation = ActivationFunction::gelu;
  bool gated_mlp = false;
  /// If this is above 0, the MLP has gpt-oss's gate, which clamps its inputs to this limit.
  double gate_limit = 0;
  /// If this is above 0, the plain SwiGLU clamps its inputs to this limit.
  double swiglu_limit = 0;

  /// The model uses RoPE instead of learned position embeddings.
  bool rotary = false;
  double rope_base = 10000;
  RopeScaling rope_scaling;
  Yarn yarn;
  /// Linear RoPE scaling divides positions by this factor.
  double rope_interpolation = 1;
  /// The number of elements of each head that RoPE rotates, or 0 for all of them.
  int64_t rotary_size = 0;

  /// These layers' attention has no rotary positions. A model with no positions at all lists every layer.
  std::vector<int64_t> unrotated_layers;

  bool qk_norm = false;
  HeadNormKind qk_norm_kind = HeadNormKind::each_head;
  /// The query projection also makes a sigmoid gate for the heads' outputs.
  bool gated_attention = false;
  /// Each head has a learned logit that takes part in its softmax.
  bool attention_sinks = false;
  /// The outputs of the attention and the MLP are normalised too.
  bool post_norms = false;
  /// The inputs of the attention and the MLP are not normalised (OLMo 2).
  bool lacks_pre_norms = false;
  /// The MLP reads the layer's input, and not the attention's result.
  bool parallel_residual = false;
  /// The sliding window's size in tokens, which applies to `window_layers`.
  int64_t window = 0;
  std::vector<int64_t> window_layers;
  /// The window does not slide: a token sees only its own chunk of `window` tokens (Llama 4).
  bool window_is_chunk = false;
  LatentAttention latent;
  Experts experts;
  /// A mixer and a layer each appear at most once.
  std::vector<MixerLayers> other_mixers;
  /// Layers that have only one of their two parts (Nemotron-H).
  std::vector<int64_t> layers_without_mixer;
  std::vector<int64_t> layers_without_mlp;
  /// These layers' dense MLP is twice as wide.
  std::vector<int64_t> wide_mlp_layers;
  LayerEmbeddings layer_embeddings;
  /// The residual streams that hyper-connections mix, or 0 for one plain skip connection.
  int64_t residual_streams = 0;
  VisionTower vision;
  /// The first layers, if neither they nor the embedding are trained. They have no backward pass.
  std::vector<int64_t> frozen_layers;

  bool qkv_bias = true;
  bool output_bias = true;
  bool mlp_bias = true;
  bool tied_embeddings = true;

  float embedding_dropout = 0;
  float hidden_dropout = 0;
  float attention_dropout = 0;

  /// Settings of the config that no field above holds. Users are told of each.
  std::vector<std::string> unmodelled;
  ModelOrigin origin;

  bool has_experts() const { return !experts.layers.empty(); }
  bool has_dense_mlp() const {
    return std::ssize(experts.layers) + std::ssize(layers_without_mlp) < layers || experts.beside_dense_mlp;
  }
  bool has_no_positions() const { return std::ssize(unrotated_layers) == layers; }
  /// The width of the rows that pass from layer to layer.
  int64_t residual_width() const { return residual_streams > 0 ? residual_streams * hidden : hidden; }
  /// The width of the rows that go to the routed experts.
  int64_t routed_width() const { return experts.latent_size > 0 ? experts.latent_size : hidden; }
  bool has_latent_attention() const { return latent.kv_rank > 0; }
  /// Returns null if the mixer is not one of `other_mixers`.
  const MixerLayers* use_of(const Mixer& mixer) const;
  /// The mixer must be one of `other_mixers`.
  int64_t size_of(const Mixer& mixer, const std::string& size_name) const;
  /// The same, but a size that it was not given is 0.
  int64_t optional_size_of(const Mixer& mixer, const std::string& size_name) const;

  bool operator==(const Architecture&) const = default;
};

/// Throws InputError, starting with `source`, if the sizes do not make a model.
void check_architecture(const Architecture& model, const std::string& source);

/// The model with only these of its layers, in this order.
Architecture with_layers(Architecture model, const std::vector<int64_t>& kept);

/// Lists what our blocks do not compute: `unmodelled`, and the fields that only Megatron-LM's arguments
/// carry.
std::vector<std::string> left_out_of_blocks(const Architecture& model);

/// Lists the parts whose time is estimated from other kernels of about the same cost.
std::vector<std::string> estimated_with_stand_ins(const Architecture& model);

bool experts_have_bias(const Architecture& model);
/// The imbalance if every token chose as many of one rank's experts as it could.
double most_routing_imbalance(const Experts& experts, int64_t ep);

int64_t rotary_size(const Architecture& model);
int64_t padded_vocabulary(const Architecture& model, int64_t tp);

/// Returns a line such as "gpt2 (12 layers, hidden 768, 12 heads, vocabulary 50257)".
std::string summary(const Architecture& model);

/// Shortens the lists of layers after `layers` was lowered.
void drop_absent_layers(Architecture& model);

}  // namespace plumbline::inline workload
