#pragma once

#include <optional>
#include <string>
#include <utility>

#include "workload/architecture/architecture.hpp"
#include "workload/blocks/block_builder.hpp"

// The pieces that blocks are made of, sharded and fused as in Megatron-LM. Each adds its forward and
// backward operations, and returns its output. `name` prefixes tensors, and `label` goes on operations.

namespace plumbline::inline workload {

/// The standard deviation of initial weights, as in GPT-2.
constexpr float weight_deviation = 0.02F;

/// All forms of attention share this mask name, so they drop the same probabilities.
constexpr const char* attention_mask_name = "attention";

/// Some of a linear layer's output columns, which LoRA may adapt by themselves.
struct LinearPart {
  Projection projection = Projection::none;
  int64_t outputs = 0;
};

struct Linear {
  std::string name;
  std::string label;
  int64_t outputs = 0;
  /// The GEMM adds this bias. A bias that the next kernel adds does not belong to the linear layer.
  bool bias = false;
  /// This is 2 for a gated MLP, whose gate and linear halves are each split among the ranks.
  int64_t sections = 1;
  Projection projection = Projection::other;
  /// A rank's columns are `groups` equal groups, in each of which the parts follow in this order.
  std::vector<LinearPart> parts;
  int64_t groups = 1;
};

/// The first and the second linear layer of an MLP.
Linear up_linear(const std::string& name, const std::string& label, int64_t width, const Architecture& model);
Linear down_linear(const std::string& name, const std::string& label, const Architecture& model);
/// Attention's first layer. It makes the queries, and the keys and the values if `copies` is 2, the keys
/// alone if it is 1. With a gate, the columns of each key/value head start with the gates of its queries.
Linear qkv_linear(const Architecture& model, int64_t tp, int64_t copies = 2);
/// The layer that expands latent attention's queries.
Linear query_up_linear(const Architecture& model);
/// The layer that projects the heads' outputs to token rows.
Linear output_linear(const Architecture& model);
/// The head's. If a copy of its weight is trained, this adds the original to the block.
Linear logits_linear(BlockBuilder& builder, const Architecture& model);

/// Takes token rows, and returns this rank's shard of the output columns.
TensorId column_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear);
/// Takes this rank's shard of the input columns, and returns token rows.
TensorId row_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear);
/// Takes and returns token rows. Every rank holds the whole weight.
TensorId replicated_linear(BlockBuilder& builder, TensorId x, const Linear& linear, DataType type);

/// Each group of a row's columns has a weight of its own.
struct GroupedLinear {
  std::string name;
  std::string label;
  DataType type = DataType::fp32;
  int64_t groups = 1;
  /// These two are of one group.
  int64_t inputs = 0;
  int64_t outputs = 0;
  /// The ranks that share the groups out.
  int64_t parts = 1;
  bool has_input_gradient = true;
  Projection projection = Projection::other;
};

/// Takes any rows, and communicates nothing.
TensorId grouped_linear(BlockBuilder& builder, TensorId x, const GroupedLinear& linear);

/// A cast is a pass of its own, unless the GEMM that makes its input does it.
enum class Quantised { apart, by_its_gemm };

/// Returns x, or for an fp8 GEMM an fp8 copy that is made in the current pass.
TensorId as_operand(BlockBuilder& builder, TensorId x, DataType gemm_type, const std::string& label,
                    Quantised where = Quantised::apart);
/// One pass over the smaller of two tensors, which stands for a cast, a slice or a scaling.
void copy_rows(BlockBuilder& builder, const std::string& label, TensorId from, TensorId to);

/// These two add no backward step. The first all-gathers token rows, and the second reduces the ranks'
/// partial [tokens, columns] tensors to token rows.
TensorId gather_tokens(BlockBuilder& builder, TensorId rows, const std::string& label,
                       Overlap overlap = Overlap::none);
TensorId reduce_to_token_rows(BlockBuilder& builder, TensorId partial, const std::string& label,
                              Overlap overlap = Overlap::none);

/// reduce_to_token_rows, with its backward step.
TensorId sum_over_ranks(BlockBuilder& builder, TensorId partial, const std::string& label);

/// A collective, and the one that takes its gradient back.
struct Move {
  std::string label;
  Group group;
  CollectiveKind forward;
  CollectiveKind backward;
};

/// Returns `to`. Nothing else may read `from`.
TensorId move_to(BlockBuilder& builder, TensorId from, TensorId to, const Move& move);

/// All-gathers the output columns of a GEMM, and returns the `part` that this rank continues with.
TensorId regroup(BlockBuilder& builder, TensorId columns, TensorId part, const std::string& label);

TensorId normalize(BlockBuilder& builder, TensorId x, const Architecture& model, const std::string& name);

struct Activate {
  std::string name;
  /// The operation's label is this prefix followed by the activation function's name.
  std::string label_prefix;
  bool bias = false;
  /// The GEMM before it applies it, so it takes no pass over memory.
  bool is_fused = false;
};

/// Applies the activation function to the output of a column-parallel linear layer.
TensorId activate(BlockBuilder& builder, TensorId x, const Architecture& model, const Activate& how);

/// The two linear layers of an MLP and its activation, without the second's bias.
TensorId dense_mlp(BlockBuilder& builder, TensorId x, const Architecture& model, int64_t width);

/// The columns of x are groups of equal width, each of which is cut in two. The parts keep x's sharding.
struct ColumnCut {
  std::string label;
  /// This rank's groups.
  int64_t groups = 1;
  /// The columns of each group that go to the first part.
  int64_t first_width = 0;
  std::string first_name;
  std::string second_name;
};

/// x is this rank's shard of columns. PyTorch takes such parts as views, so the copy is free in a framework.
std::pair<TensorId, TensorId> cut_columns(BlockBuilder& builder, TensorId x, const ColumnCut& cut);

/// x * f(gate). Nothing else may read either.
TensorId apply_gate(BlockBuilder& builder, TensorId x, TensorId gate, GateFunction function,
                    const std::string& label);

struct DropoutAdd {
  std::string name;
  std::string label;
  float rate = 0;
  std::optional<TensorId> bias;
  std::optional<TensorId> residual;
};

/// residual + dropout(x + bias), for token rows or for attention probabilities.
TensorId dropout_add(BlockBuilder& builder, TensorId x, const DropoutAdd& dropout);

Heads local_heads(const Architecture& model, const BlockShape& shape);

/// Applies rotary positions to packed queries, keys and values, if the model has them.
TensorId rotate(BlockBuilder& builder, TensorId qkv, const Architecture& model);
/// The QK norm and rotary positions, if the model has them, and then attend_and_project.
TensorId attend_with_projected(BlockBuilder& builder, TensorId qkv, const Architecture& model,
                               std::optional<TensorId> gate = std::nullopt);
/// Attends with packed queries, keys and values, and projects the heads' outputs to token rows. A gate
/// scales those outputs first.
TensorId attend_and_project(BlockBuilder& builder, TensorId qkv, const Architecture& model,
                            std::optional<TensorId> gate = std::nullopt);
/// The window is the layer's, unless one is given.
void attend_fused(BlockBuilder& builder, TensorId qkv, TensorId output, const Heads& heads, float dropout,
                  std::optional<int64_t> window = std::nullopt);

/// Routes each token to its experts and adds up their outputs. The router reads x, unless it has rows of its
/// own.
TensorId mix_experts(BlockBuilder& builder, TensorId x, const Architecture& model,
                     std::optional<TensorId> router_rows = std::nullopt);

/// Cross-entropy against the labels.
TensorId token_losses(BlockBuilder& builder, TensorId logits, const Architecture& model);

}  // namespace plumbline::inline workload
