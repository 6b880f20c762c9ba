#include <algorithm>
#include <optional>
#include <tuple>

#include "workload/blocks/modules/context.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {
namespace {

/// Each TP rank has only a part of a token's row, so the ranks add up their sums in both passes.
void sum_norm_statistics(BlockBuilder& builder) {
  builder.beyond_executor("TP with a QK norm across heads");
  const auto sum = [&builder] {
    const TensorId sums =
        builder.add({"qk_norm.sums", DataType::fp32, Role::activation, {builder.shape().tokens(), 2}});
    builder.communicate("qk_norm", {}, sums, sums);
  };
  sum();
  builder.on_backward(sum);
}

TensorId normalize_heads(BlockBuilder& builder, TensorId qkv, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const HeadNorm norm{.type = shape.precision,
                      .heads = local_heads(model, shape),
                      .epsilon = model.norm_epsilon,
                      .kind = model.qk_norm_kind};
  if (norm.kind == HeadNormKind::unweighted) {
    // Llama 4 has it only beside rotary positions.
    if (shape.layer.is_unrotated) {
      return qkv;
    }
    const TensorId y = builder.activation_like(qkv, "qkv.normalized");
    builder.run_both("qk_norm", norm, {qkv, y}, {qkv, gradient_of(y), gradient_of(qkv)});
    return y;
  }
  const bool is_across = norm.kind == HeadNormKind::across_heads;
  if (is_across && shape.tp > 1) {
    sum_norm_statistics(builder);
  }
  const auto weight = [&](const char* name, int64_t heads) {
    return is_across
               ? builder.parameter(name, {heads * model.head_size}, {0, std::min(shape.tp, heads)}, 1, 0)
               : builder.weight_shared_by_heads(name, model.head_size);
  };
  const TensorId query_weight = weight("query_norm.weight", model.heads);
  const TensorId key_weight = weight("key_norm.weight", model.kv_heads);
  const TensorId y = builder.activation_like(qkv, "qkv.normalized");
  builder.run_both("qk_norm", norm, {qkv, query_weight, key_weight, y},
                   {qkv, query_weight, key_weight, gradient_of(y), gradient_of(qkv),
                    gradient_of(query_weight), gradient_of(key_weight)});
  return y;
}

TensorId self_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const Heads heads = local_heads(model, shape);
  const int64_t gate_width = model.gated_attention ? heads.output_width() : 0;
  TensorId qkv = column_parallel_linear(builder, x, qkv_linear(model, shape.tp));
  if (shape.tp > model.kv_heads) {
    builder.beyond_executor("more TP ranks than key/value heads");
    const int64_t with_copies = (heads.qkv_width() + gate_width) * shape.tp;
    qkv = regroup(builder, qkv,
                  builder.activation("qkv.own_heads", {shape.tokens(), with_copies}, {1, shape.tp}),
                  "qkv_transform");
  }
  std::optional<TensorId> gate;
  if (model.gated_attention) {
    std::tie(gate, qkv) = cut_columns(
        builder, qkv,
        {"attention_gate.cut", heads.kv_heads, gate_width / heads.kv_heads, "attention.gate", "qkv.ungated"});
  }
  return attend_with_projected(builder, qkv, model, gate);
}

std::vector<SplitSize> head_counts(const Architecture& model, int64_t tp) {
  // With more ranks than key/value heads, the ranks split their projection and then share each head.
  const bool shares_keys = tp % model.kv_heads == 0 && 2 * model.kv_heads * model.head_size % tp == 0;
  return {{model.heads, "{} attention heads"}, {shares_keys ? 0 : model.kv_heads, "{} key/value heads"}};
}

}  // namespace

Heads local_heads(const Architecture& model, const BlockShape& shape) {
  return {.batch = shape.micro_batch,
          .sequence = shape.own_sequence(),
          .query_heads = model.heads / shape.tp,
          .kv_heads = std::max<int64_t>(model.kv_heads / shape.tp, 1),
          .head_size = model.head_size,
          .value_size = model.has_latent_attention() ? model.latent.value_size : model.head_size};
}

void rotate_heads(BlockBuilder& builder, TensorId qkv, const Heads& heads, const Architecture& model) {
  if (!model.rotary || builder.shape().layer.is_unrotated) {
    return;
  }
  const Rope rope{.type = builder.shape().precision,
                  .heads = heads,
                  .rotary_size = rotary_size(model),
                  .base = model.rope_base,
                  .scaling = model.rope_scaling};
  // Megatron-LM's fused kernel cannot scale its result as YaRN does, outside latent attention. PyTorch then
  // splits, multiplies, negates, joins and adds in a pass each.
  const bool is_unfused = builder.shape().library->computes_whole_model && model.yarn.factor != 1 &&
                          !model.has_latent_attention();
  builder.run("rope", rope, {qkv});
  builder.scale_traffic(is_unfused ? 6 : 1);
  builder.on_backward([=, &builder] {
    builder.run("rope", backward_of(rope), {builder.gradient(qkv)});
    builder.scale_traffic(is_unfused ? 7 : 1);
  });
}

TensorId rotate(BlockBuilder& builder, TensorId qkv, const Architecture& model) {
  if (!exchanges_heads(builder.shape())) {
    rotate_heads(builder, qkv, local_heads(model, builder.shape()), model);
  }
  return qkv;
}

TensorId attend_with_projected(BlockBuilder& builder, TensorId qkv, const Architecture& model,
                               std::optional<TensorId> gate) {
  qkv = rotate(builder, model.qk_norm ? normalize_heads(builder, qkv, model) : qkv, model);
  return attend_and_project(builder, qkv, model, gate);
}

const Mixer& attention_mixer() {
  static const Mixer mixer{.name = "attention", .write = self_attention, .split_by_tp = head_counts};
  return mixer;
}

}  // namespace plumbline::inline workload
