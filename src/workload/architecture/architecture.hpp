#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workload/operations/kernel.hpp"

namespace plumbline {

constexpr int64_t most_layers = 100'000;

/// Multi-head latent attention, which a model has if `kv_rank` is above 0. Its head size counts the rotary
/// part of a key, which all heads share.
struct LatentAttention {
  /// 0 if queries are not compressed.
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
  /// Choices are steered by a bias that follows the load, and that no gradient trains.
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
  /// Of an MLP that every token also passes through; 0 if there is none.
  int64_t shared_width = 0;
  bool shared_gate = false;
  RouterScore score = RouterScore::softmax;
  bool normalize = false;
  float scale = 1;
  Balancing balancing;
  /// Biases in the router and the experts, also where the dense MLP has none.
  bool bias = false;

  bool operator==(const Experts&) const = default;
};

/// A decoder-only transformer with pre-norm layers. The defaults are GPT-2's style.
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
  ActivationFunction activation = ActivationFunction::gelu;
  bool gated_mlp = false;
  /// Above 0 for gpt-oss's form of the gate, which clamps its inputs to this.
  double gate_limit = 0;

  /// Otherwise positions are a learned table.
  bool rotary = false;
  double rope_base = 10000;
  RopeScaling rope_scaling;
  Yarn yarn;
  /// Positions are divided by this.
  double rope_interpolation = 1;
  /// The part of each head that rotates; 0 is all of it.
  int64_t rotary_size = 0;

  bool qk_norm = false;
  /// One learned logit for each head, which takes part in its softmax.
  bool attention_sinks = false;
  /// The outputs of the attention and the MLP are normalised too.
  bool post_norms = false;
  /// The MLP reads the layer's input, and not the attention's result.
  bool parallel_residual = false;
  /// The keys that a query sees in `window_layers`.
  int64_t window = 0;
  std::vector<int64_t> window_layers;
  LatentAttention latent;
  Experts experts;

  bool qkv_bias = true;
  bool output_bias = true;
  bool mlp_bias = true;
  bool tied_embeddings = true;

  float embedding_dropout = 0;
  float hidden_dropout = 0;
  float attention_dropout = 0;

  /// Settings of the config that no field above holds. Users are told of each.
  std::vector<std::string> unmodelled;

  bool operator==(const Architecture&) const = default;
};

/// What sets a layer apart from the model's others.
struct LayerKind {
  bool has_experts = false;
  int64_t window = 0;

  auto operator<=>(const LayerKind&) const = default;
};

/// Layers count from 0, and the model's lists of them are in order.
LayerKind layer_kind(const Architecture& model, int64_t layer);

/// Whose tensors and kernels the description follows, where they differ.
enum class Runtime {
  /// With Transformer Engine's layers.
  megatron,
  /// Our own, which runs blocks on any back end.
  executor,
};

/// Megatron-LM's forms of cross-entropy. At their peak they hold 6, 10 and 2 bytes for each 16-bit logit.
enum class LossKernel { unfused, native_fusion, transformer_engine };

/// How Transformer Engine scales fp8 tensors: by earlier steps' maxima, by each tensor's own, or for each
/// block of 128 or of 32 values.
enum class Fp8Recipe { delayed, tensorwise, blockwise, mxfp8 };

/// Megatron-LM's names, which are those above.
std::string_view to_string(Fp8Recipe recipe);

/// Adam's state. The types can be other than fp32 only if it is precision-aware.
struct OptimizerPrecision {
  /// Reads 16-bit gradients as they are, and keeps of an fp32 master weight only what its bf16 copy lacks.
  bool precision_aware = false;
  DataType master = DataType::fp32;
  DataType first_moment = DataType::fp32;
  DataType second_moment = DataType::fp32;

  bool operator==(const OptimizerPrecision&) const = default;
};

/// What is to be trained, before any choice of layout.
struct Job {
  Architecture model;
  int64_t sequence = 0;
  int64_t global_batch = 0;
  /// Of weights and activations. fp8 is for the layers' linear products, with bf16 elsewhere, and tf32 for
  /// all products, with fp32 elsewhere.
  DataType precision = DataType::fp32;
  bool fused_attention = true;
  Runtime runtime = Runtime::megatron;
  /// Gradients of parameters are summed in the weights' 16-bit type, and not in fp32.
  bool half_gradients = false;
  /// In fp8, the weights of those products have no bf16 form.
  bool fp8_weights = false;
  OptimizerPrecision optimizer;
  LossKernel loss = LossKernel::unfused;
  /// Layers of multi-token prediction, each like the model's last.
  int64_t mtp_layers = 0;
  /// The tokens that the busiest expert-parallel rank receives, over the mean.
  float routing_imbalance = 1;
  /// Only fp8 has any other.
  Fp8Recipe fp8_recipe = Fp8Recipe::delayed;

  DataType tensor_type() const { return gemm_type(precision); }
  DataType gradient_type() const { return half_gradients ? tensor_type() : DataType::fp32; }

  bool operator==(const Job&) const = default;
};

/// Throws InputError, starting with `source`, if the sizes do not make a model.
void check_architecture(const Architecture& model, const std::string& source);

/// Why no layout can run the job, if that is so.
std::optional<std::string> find_violation(const Job& job);
/// The options that those rules read.
std::vector<std::string> job_rule_options();
/// Throws the violation as an InputError.
void check_job(const Job& job);

/// What the blocks do not compute: `unmodelled`, and the fields that only Megatron-LM's arguments carry.
std::vector<std::string> left_out_of_blocks(const Architecture& model);

bool experts_have_bias(const Architecture& model);
/// The imbalance if every token chose as many of one rank's experts as it could.
double most_routing_imbalance(const Experts& experts, int64_t ep);

int64_t rotary_size(const Architecture& model);
int64_t padded_vocabulary(const Architecture& model, int64_t tp);

/// "gpt2 (12 layers, hidden 768, 12 heads, vocabulary 50257)".
std::string summary(const Architecture& model);

}  // namespace plumbline
