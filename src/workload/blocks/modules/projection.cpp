#include <algorithm>

#include "workload/blocks/modules/modules.hpp"

namespace plumbline {
namespace {

TensorId rotate(BlockBuilder& builder, TensorId qkv, const Architecture& model) {
  if (!model.rotary) {
    return qkv;
  }
  const Rope rope{.type = builder.shape().precision,
                  .heads = local_heads(model, builder.shape()),
                  .rotary_size = rotary_size(model),
                  .base = model.rope_base,
                  .scaling = model.rope_scaling};
  builder.run("rope", rope, {qkv});
  builder.on_backward([=, &builder] { builder.run("rope", backward_of(rope), {builder.gradient(qkv)}); });
  return qkv;
}

TensorId normalize_heads(BlockBuilder& builder, TensorId qkv, const Architecture& model) {
  const HeadNorm norm{.type = builder.shape().precision,
                      .heads = local_heads(model, builder.shape()),
                      .epsilon = model.norm_epsilon};
  const TensorId query_weight = builder.parameter("query_norm.weight", {model.head_size}, {}, 1, 0);
  const TensorId key_weight = builder.parameter("key_norm.weight", {model.head_size}, {}, 1, 0);
  const TensorId y = builder.activation_like(qkv, "qkv.normalized");
  builder.run("qk_norm", norm, {qkv, query_weight, key_weight, y});
  builder.on_backward([=, &builder] {
    builder.run("qk_norm", backward_of(norm),
                {qkv, query_weight, key_weight, builder.gradient(y), builder.new_gradient(qkv),
                 builder.gradient(query_weight), builder.gradient(key_weight)});
  });
  return y;
}

/// Latent attention's narrow token rows. Where queries are not compressed, theirs are the layer's.
struct Compressed {
  TensorId query;
  TensorId key_value;
  TensorId shared_key;
};

Compressed compress(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const LatentAttention& latent = model.latent;
  const DataType product = builder.shape().gemm_type();
  const TensorId query =
      latent.query_rank > 0
          ? replicated_linear(builder, x, {"query_down", "qkv_transform.query_down", latent.query_rank},
                              product)
          : x;
  const TensorId down = replicated_linear(
      builder, x, {"kv_down", "qkv_transform.kv_down", latent.kv_rank + model.rotary_size}, product);
  const SplitColumns split{.type = builder.shape().precision,
                           .rows = builder.tensor(down).size(0),
                           .left = latent.kv_rank,
                           .right = model.rotary_size};
  const Compressed rows{query, builder.token_rows("kv_down.compressed", split.left),
                        builder.token_rows("kv_down.shared_key", split.right)};
  builder.run("qkv_transform.split", split, {down, rows.key_value, rows.shared_key});
  builder.on_backward([=, &builder] {
    builder.run(
        "qkv_transform.split", backward_of(split),
        {builder.gradient(rows.key_value), builder.gradient(rows.shared_key), builder.new_gradient(down)});
  });
  return rows;
}

TensorId expand(BlockBuilder& builder, const Compressed& rows, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const LatentAttention& latent = model.latent;
  const int64_t shared_size = model.rotary_size;
  const TensorId shared_key = rows.shared_key;
  const TensorId query = column_parallel_linear(
      builder, latent.query_rank > 0 ? normalize(builder, rows.query, model, "query_norm") : rows.query,
      {"query_up", "qkv_transform.query_up", model.heads * model.head_size});
  const TensorId key_value = column_parallel_linear(
      builder, normalize(builder, rows.key_value, model, "kv_norm"),
      {"kv_up", "qkv_transform.kv_up", model.heads * (model.head_size - shared_size + latent.value_size)});

  const std::string label = "qkv_transform.pack";
  const PackLatent pack{
      .type = shape.precision, .heads = local_heads(model, shape), .shared_size = shared_size};
  const TensorId qkv =
      builder.activation("qkv.output", {shape.tokens(), pack.heads.qkv_width() * shape.tp}, {1, shape.tp});
  builder.run(label, pack, {query, key_value, gather_tokens(builder, shared_key, label), qkv});
  builder.on_backward([=, &builder] {
    const TensorId partial = builder.activation("shared_key.gradient", {shape.tokens(), shared_size});
    builder.run(
        label, backward_of(pack),
        {builder.gradient(qkv), builder.new_gradient(query), builder.new_gradient(key_value), partial});
    builder.set_gradient(shared_key, reduce_to_token_rows(builder, partial, label));
  });
  return qkv;
}

}  // namespace

Heads local_heads(const Architecture& model, const BlockShape& shape) {
  return {.batch = shape.micro_batch,
          .sequence = shape.own_sequence(),
          .query_heads = model.heads / shape.tp,
          .kv_heads = std::max<int64_t>(model.kv_heads / shape.tp, 1),
          .head_size = model.head_size,
          .value_size = model.latent.kv_rank > 0 ? model.latent.value_size : model.head_size};
}

TensorId project_heads(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  if (model.latent.kv_rank > 0) {
    const Compressed rows = compress(builder, x, model);
    return builder.recompute_if(shape.recompute.mla_up_proj, Dropped::output_too,
                                [&] { return rotate(builder, expand(builder, rows, model), model); });
  }
  const int64_t width = (model.heads + 2 * model.kv_heads) * model.head_size;
  TensorId qkv = column_parallel_linear(builder, x, {"qkv", "qkv_transform", width, model.qkv_bias});
  if (shape.tp > model.kv_heads) {
    builder.beyond_executor("more TP ranks than key/value heads");
    const int64_t with_copies = local_heads(model, shape).qkv_width() * shape.tp;
    qkv = regroup(builder, qkv,
                  builder.activation("qkv.own_heads", {shape.tokens(), with_copies}, {1, shape.tp}),
                  "qkv_transform");
  }
  return rotate(builder, model.qk_norm ? normalize_heads(builder, qkv, model) : qkv, model);
}

}  // namespace plumbline
