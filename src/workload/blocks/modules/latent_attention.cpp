// Multi-head latent attention, as in DeepSeek-V3: queries, keys and values are expanded from narrow rows.

#include "workload/blocks/modules/latent_attention.hpp"

#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {

Compressed compress(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const LatentAttention& latent = model.latent;
  const DataType gemm_type = builder.shape().gemm_type();
  const TensorId query = latent.query_rank > 0
                             ? replicated_linear(builder, x,
                                                 {"query_down", "qkv_transform.query_down", latent.query_rank,
                                                  false, 1, Projection::query_down},
                                                 gemm_type)
                             : x;
  const TensorId down = replicated_linear(
      builder, x,
      {"kv_down", "qkv_transform.kv_down", latent.kv_rank + model.rotary_size, false, 1, Projection::kv_down},
      gemm_type);
  const SplitColumns split{.type = builder.shape().precision,
                           .rows = builder.tensor(down).size(0),
                           .left = latent.kv_rank,
                           .right = model.rotary_size};
  const Compressed rows{query, builder.token_rows("kv_down.compressed", split.left),
                        builder.token_rows("kv_down.shared_key", split.right)};
  builder.run_both("qkv_transform.split", split, {down, rows.key_value, rows.shared_key},
                   {gradient_of(rows.key_value), gradient_of(rows.shared_key), gradient_of(down)});
  return rows;
}

namespace {

TensorId expand(BlockBuilder& builder, const Compressed& rows, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const LatentAttention& latent = model.latent;
  const int64_t shared_size = model.rotary_size;
  const TensorId shared_key = rows.shared_key;
  const TensorId query = column_parallel_linear(
      builder, latent.query_rank > 0 ? normalize(builder, rows.query, model, "query_norm") : rows.query,
      query_up_linear(model));
  const TensorId key_value = column_parallel_linear(
      builder, normalize(builder, rows.key_value, model, "kv_norm"),
      {"kv_up", "qkv_transform.kv_up", model.heads * (model.head_size - shared_size + latent.value_size),
       false, 1, Projection::kv_up});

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

TensorId latent_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const Compressed rows = compress(builder, x, model);
  const TensorId qkv = builder.recompute_if(builder.shape().recompute.mla_up_proj, Dropped::output_too, [&] {
    return rotate(builder, expand(builder, rows, model), model);
  });
  return attend_and_project(builder, qkv, model);
}

}  // namespace

const Mixer& latent_attention_mixer() {
  static const Mixer mixer{.name = "latent_attention",
                           .write = latent_attention,
                           .split_by_tp = attention_mixer().split_by_tp,
                           .fuses_its_norm = false};
  return mixer;
}

}  // namespace plumbline::inline workload
