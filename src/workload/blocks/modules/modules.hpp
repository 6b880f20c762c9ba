#pragma once

#include <optional>
#include <string>

#include "workload/architecture/architecture.hpp"
#include "workload/blocks/block_builder.hpp"

// The pieces that blocks are made of, sharded and fused as in Megatron-LM. Each adds its forward and
// backward operations, and returns its output. `name` prefixes tensors, and `label` goes on operations.

namespace plumbline::inline workload {

/// Of weight matrices, as in GPT-2.
constexpr float weight_deviation = 0.02F;

/// The same for all forms of attention, which therefore drop the same probabilities.
constexpr const char* attention_mask_name = "attention";

struct Linear {
  std::string name;
  std::string label;
  int64_t outputs = 0;
  /// Added inside the product. A bias that the next kernel adds is not the linear layer's.
  bool bias = false;
  /// 2 for a gated MLP, whose gate and linear halves are each split among the ranks.
  int64_t sections = 1;
};

/// Token rows in, and this rank's part of the output columns out.
TensorId column_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear);
/// This rank's part of the input columns in, and token rows out.
TensorId row_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear);
/// Token rows in and out, with the whole weight on every rank.
TensorId replicated_linear(BlockBuilder& builder, TensorId x, const Linear& linear, DataType type);

/// x itself, or for a product in fp8 a narrow copy, made in whichever pass is being written.
TensorId as_operand(BlockBuilder& builder, TensorId x, DataType product, const std::string& label);
/// One pass over the smaller of two tensors, which stands for a cast, a slice or a scaling.
void copy_rows(BlockBuilder& builder, const std::string& label, TensorId from, TensorId to);

/// These two only move data, in whichever pass is being written: every token's row from token rows, and
/// token rows from a [tokens, columns] tensor of which each rank holds one term.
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

/// Gathers all ranks' columns of a product, and returns the `part` of them that this rank goes on with.
TensorId regroup(BlockBuilder& builder, TensorId columns, TensorId part, const std::string& label);

TensorId normalize(BlockBuilder& builder, TensorId x, const Architecture& model, const std::string& name);

struct Activate {
  std::string name;
  /// The label is the activation's name after this.
  std::string label_prefix;
  bool bias = false;
};

/// For the output of a column-parallel linear layer with the model's sections.
TensorId activate(BlockBuilder& builder, TensorId x, const Architecture& model, const Activate& how);

struct DropoutAdd {
  std::string name;
  std::string label;
  float rate = 0;
  std::optional<TensorId> bias;
  std::optional<TensorId> residual;
};

/// residual + dropout(x + bias), for token rows or for attention probabilities.
TensorId dropout_add(BlockBuilder& builder, TensorId x, const DropoutAdd& dropout);

/// This rank's heads.
Heads local_heads(const Architecture& model, const BlockShape& shape);

/// These two are the mixers. Each takes token rows and returns token rows, without the bias of its last GEMM.
TensorId self_attention(BlockBuilder& builder, TensorId x, const Architecture& model);
TensorId latent_attention(BlockBuilder& builder, TensorId x, const Architecture& model);

/// Applies rotary positions to packed queries, keys and values, if the model has them.
TensorId rotate(BlockBuilder& builder, TensorId qkv, const Architecture& model);
/// Attends with packed queries, keys and values, and projects the heads' outputs to token rows.
TensorId attend_and_project(BlockBuilder& builder, TensorId qkv, const Architecture& model);
/// Returns the heads' outputs.
TensorId attend(BlockBuilder& builder, TensorId qkv, const Architecture& model);
void attend_fused(BlockBuilder& builder, TensorId qkv, TensorId output, const Heads& heads, float dropout);

/// Routes each token to its experts and adds up their outputs.
TensorId mix_experts(BlockBuilder& builder, TensorId x, const Architecture& model);

/// Cross-entropy against the labels.
TensorId token_losses(BlockBuilder& builder, TensorId logits, const Architecture& model);

}  // namespace plumbline::inline workload
