#include "workload/blocks/modules/gemma.hpp"

#include <fmt/core.h>

#include <numeric>

#include "core/counts.hpp"
#include "workload/blocks/blocks.hpp"
#include "workload/blocks/modules/context.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {
namespace {

constexpr const char* shared_keys_feature = "shared keys and values";
constexpr const char* layer_embedding_feature = "an embedding for each layer";
constexpr const char* layer_embedding_label = "layer_embedding";

/// Puts the columns of each of this rank's groups side by side. A framework passes views instead.
TensorId join_groups(BlockBuilder& builder, TensorId left, TensorId right, int64_t groups, const char* name) {
  const BlockShape& shape = builder.shape();
  const char* label = "qkv_transform.join";
  const SplitColumns split{.type = shape.precision,
                           .rows = shape.tokens() * groups,
                           .left = builder.tensor(left).size(1) / groups,
                           .right = builder.tensor(right).size(1) / groups};
  const TensorId both = builder.activation(
      name, {shape.tokens(), shape.tp * groups * (split.left + split.right)}, {1, shape.tp});
  const double traffic_ratio = shape.library->views_columns ? 0 : 1;
  builder.run(label, backward_of(split), {left, right, both});
  builder.scale_traffic(traffic_ratio);
  builder.on_backward([=, &builder] {
    const TensorId d_left = builder.activation_like(left, "qkv.left_gradient");
    const TensorId d_right = builder.activation_like(right, "qkv.right_gradient");
    builder.run(label, split, {builder.gradient(both), d_left, d_right});
    builder.scale_traffic(traffic_ratio);
    builder.add_gradient(label, left, d_left);
    builder.add_gradient(label, right, d_right);
  });
  return both;
}

/// What a layer projects besides its queries. The value is the count of those projections.
enum class OwnKeys { none, keys_as_values, keys_and_values };

/// With no keys of its own, the result holds only queries, since the layer that made the keys keeps them.
TensorId project_heads(BlockBuilder& builder, TensorId x, const Architecture& model, OwnKeys keys) {
  const BlockShape& shape = builder.shape();
  const Heads heads = local_heads(model, shape);
  const auto copies = static_cast<int64_t>(keys);
  x = column_parallel_linear(builder, x, qkv_linear(model, shape.tp, copies));
  if (keys != OwnKeys::none && shape.tp > model.kv_heads) {
    builder.beyond_executor("more TP ranks than key/value heads");
    const int64_t width = (model.heads + copies * shape.tp) * model.head_size;
    x = regroup(builder, x, builder.activation("qkv.own_heads", {shape.tokens(), width}, {1, shape.tp}),
                "qkv_transform");
  }
  if (keys != OwnKeys::keys_as_values) {
    return x;
  }
  const auto [query, key] =
      cut_columns(builder, x,
                  {"qkv_transform.cut", heads.kv_heads, heads.queries_per_group() * heads.head_size,
                   "qkv.query", "qkv.key"});
  return join_groups(builder, query, join_groups(builder, key, key, heads.kv_heads, "qkv.key_and_value"),
                     heads.kv_heads, "qkv.packed");
}

TensorId gemma_attention(BlockBuilder& builder, TensorId x, Architecture model, OwnKeys keys) {
  const BlockShape& shape = builder.shape();
  const Heads heads = local_heads(model, shape);
  const TensorId projected = project_heads(builder, x, model, keys);
  const TensorId query_weight = builder.weight_shared_by_heads("query_norm.weight", model.head_size);
  const TensorId key_weight = keys == OwnKeys::none
                                  ? query_weight
                                  : builder.weight_shared_by_heads("key_norm.weight", model.head_size);
  const TensorId qkv = builder.activation_like(projected, "qkv.normalized");
  builder.run_both("qk_norm",
                   HeadNorm{.type = shape.precision, .heads = heads, .epsilon = model.norm_epsilon},
                   {projected, query_weight, key_weight, qkv},
                   {projected, query_weight, key_weight, gradient_of(qkv), gradient_of(projected),
                    gradient_of(query_weight), gradient_of(key_weight)});
  if (exchanges_heads(shape) && heads.kv_heads % shape.cp != 0) {
    // The layout's rules see only the sliding layers' heads. Each of these fewer ones goes to several ranks.
    builder.beyond_executor("more CP ranks than key/value heads");
    model.kv_heads = std::lcm(heads.kv_heads, shape.cp) * shape.tp;
  }
  if (keys == OwnKeys::none) {
    builder.beyond_executor(shared_keys_feature);
  }
  return attend_and_project(builder, rotate(builder, qkv, model), model);
}

Architecture with_heads_of(const Mixer& mixer, Architecture model) {
  model.head_size = model.size_of(mixer, "head_size");
  model.kv_heads = model.size_of(mixer, "kv_heads");
  model.rotary_size = model.size_of(mixer, "rotary_size");
  return model;
}

TensorId global_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const Mixer& mixer = *builder.shape().layer.mixer;
  const OwnKeys keys = &mixer == &shared_global_attention_mixer()              ? OwnKeys::none
                       : model.optional_size_of(mixer, "keys_are_values") == 1 ? OwnKeys::keys_as_values
                                                                               : OwnKeys::keys_and_values;
  return gemma_attention(builder, x, with_heads_of(mixer, model), keys);
}

template <const Mixer& (*Which)()>
std::vector<SplitSize> global_head_counts(const Architecture& model, int64_t tp) {
  const int64_t kv_heads = model.size_of(Which(), "kv_heads");
  const bool shares_keys = tp % kv_heads == 0 && kv_heads * model.size_of(Which(), "head_size") % tp == 0;
  return {{model.heads, "{} attention heads"},
          {shares_keys ? 0 : kv_heads, "{} key/value heads of the global layers"}};
}

template <const Mixer& (*Which)()>
std::optional<std::string> find_global_fault(const Architecture& model) {
  const Architecture global = with_heads_of(Which(), model);
  if (model.heads % global.kv_heads != 0) {
    return fmt::format("{} heads cannot share {} global key/value heads equally; make one divide the other",
                       model.heads, global.kv_heads);
  }
  if (global.rotary_size % 2 != 0 || global.rotary_size > global.head_size) {
    return fmt::format("rotary positions need an even part of a global head's {} elements, not {}",
                       global.head_size, global.rotary_size);
  }
  return std::nullopt;
}

std::vector<SplitSize> none_split_by_cp(const Architecture& /*model*/, int64_t /*tp*/) { return {}; }

/// Whether layers from `layer` on take keys and values that were made before it, by a layer with `maker`.
bool shares_across(const Architecture& model, const Mixer& taker, const Mixer& maker, int64_t layer) {
  const MixerLayers* use = model.use_of(taker);
  if (use == nullptr || use->layers.empty() || use->layers.back() < layer) {
    return false;
  }
  for (int64_t later = layer; later < use->layers.front(); ++later) {
    if (layer_spec(model, later).mixer == &maker) {
      return false;
    }
  }
  return true;
}

}  // namespace

const Mixer& global_attention_mixer() {
  static const Mixer mixer{.name = "global_attention",
                           .write = global_attention,
                           .split_by_tp = global_head_counts<global_attention_mixer>,
                           .size_names = {"head_size", "kv_heads", "rotary_size"},
                           .optional_size_names = {"keys_are_values"},
                           .split_by_cp = none_split_by_cp,
                           .libraries = {"megatron", "transformers", "deepspeed"},
                           .find_fault = find_global_fault<global_attention_mixer>,
                           // Its published heads are twice as wide as FlashAttention takes.
                           .stand_in = "Gemma 4's global attention"};
  return mixer;
}

const Mixer& shared_kv_attention_mixer() {
  static const Mixer mixer{
      .name = "shared_kv_attention",
      .write = [](BlockBuilder& builder, TensorId x,
                  const Architecture& model) { return gemma_attention(builder, x, model, OwnKeys::none); },
      .split_by_tp = attention_mixer().split_by_tp,
      .split_by_cp = none_split_by_cp,
      .libraries = {"megatron", "transformers", "deepspeed"},
      .stand_in = shared_keys_feature,
      .reads_an_earlier_layer = true};
  return mixer;
}

const Mixer& shared_global_attention_mixer() {
  static const Mixer mixer{.name = "shared_global_attention",
                           .write = global_attention,
                           .split_by_tp = global_head_counts<shared_global_attention_mixer>,
                           .size_names = {"head_size", "kv_heads", "rotary_size"},
                           .split_by_cp = none_split_by_cp,
                           .libraries = {"megatron", "transformers", "deepspeed"},
                           .find_fault = find_global_fault<shared_global_attention_mixer>,
                           .stand_in = shared_keys_feature,
                           .reads_an_earlier_layer = true};
  return mixer;
}

std::vector<const Mixer*> gemma_mixers() {
  return {&global_attention_mixer(), &shared_kv_attention_mixer(), &shared_global_attention_mixer()};
}

TensorId experts_beside_mlp(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const auto norm = [&](TensorId rows, const char* name) {
    builder.enter(Module::norms);
    return normalize(builder, rows, model, name);
  };
  // A layer's kind has no room for both experts and a wide MLP, but the wide layers are those that share
  // keys.
  const bool is_wide = !model.wide_mlp_layers.empty() && shape.layer.mixer->stand_in == shared_keys_feature;
  const TensorId dense = norm(
      dense_mlp(builder, norm(x, "mlp_norm"), model, (is_wide ? 2 : 1) * model.mlp_width), "dense_post_norm");
  const TensorId router_rows = norm(x, "router_norm");
  const TensorId rows = builder.recompute_if(shape.recompute.layernorm, Dropped::output_too,
                                             [&] { return norm(x, "experts_norm"); });
  builder.enter(Module::router);
  builder.parameter("router.expert_scale", {model.experts.count}, {}, 1, 0);
  const TensorId routed = builder.recompute_if(
      shape.recompute.moe, Dropped::inside, [&] { return mix_experts(builder, rows, model, router_rows); });
  return dropout_add(builder, norm(routed, "experts_post_norm"),
                     {.name = "experts", .label = "add_bias_dropout", .residual = dense});
}

TensorId make_layer_embeddings(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  builder.beyond_executor(layer_embedding_feature);
  const std::string label = "embedding.for_layers";
  const int64_t width = model.layer_embeddings.width;
  const int64_t vocabulary = round_up(model.layer_embeddings.vocabulary, shape.tp);
  const Embedding lookup{.type = shape.precision,
                         .rows = shape.tokens(),
                         .columns = checked_product({model.layers, width}),
                         .entries = vocabulary / shape.tp};
  const TensorId ids = builder.add({token_ids_name, DataType::int32, Role::data, {shape.tokens()}});
  const TensorId table = builder.parameter("layer_embeddings.weight", {vocabulary, lookup.columns},
                                           {0, shape.tp}, 0, weight_deviation);
  const TensorId partial = builder.activation("layer_embeddings.output", {lookup.rows, lookup.columns});
  builder.run_both(label, lookup, {ids, table, partial}, {ids, gradient_of(partial), gradient_of(table)});
  const TensorId looked_up = sum_over_ranks(builder, partial, label);

  const TensorId projected = replicated_linear(
      builder, x, {"layer_embeddings.projection", label, lookup.columns}, shape.wide_gemm_type());
  const TensorId weight = builder.parameter("layer_embeddings.norm.weight", {width}, {}, 1, 0);
  const TensorId normalized = builder.activation_like(projected, "layer_embeddings.normalized");
  const Norm norm{.type = shape.precision,
                  .kind = NormKind::rms,
                  .rows = builder.tensor(projected).elements() / width,
                  .columns = width};
  builder.run_both(label, norm, {projected, weight, normalized},
                   {projected, weight, gradient_of(normalized), gradient_of(projected), gradient_of(weight)});
  const TensorId sum =
      dropout_add(builder, normalized, {.name = "layer_embeddings", .label = label, .residual = looked_up});
  // The layers read their columns of the sum in both passes, and this copy gathers their gradients.
  builder.on_backward([=, &builder] {
    copy_rows(builder, label, sum, builder.new_gradient(sum));
    if (builder.shape().library->builds_table_gradient) {
      builder.hold({builder.activation("layer_embeddings.table_gradient", {lookup.entries, lookup.columns})});
    }
  });
  return x;
}

TensorId add_layer_embedding(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const std::string label = layer_embedding_label;
  const DataType type = builder.shape().gemm_type();
  builder.beyond_executor(layer_embedding_feature);
  builder.enter(Module::mlp);
  const TensorId gate =
      replicated_linear(builder, x, {label + ".gate", label + ".gate", model.layer_embeddings.width}, type);
  // The embedding block keeps these rows.
  Tensor own = builder.tensor(gate);
  own.name = label;
  own.role = Role::data;
  const TensorId embedding = builder.add(std::move(own));
  const TensorId gated = builder.activation_like(gate, label + ".gated");
  builder.run_both(label,
                   Gate{.type = builder.shape().precision,
                        .function = GateFunction::silu,
                        .rows = builder.tensor(gate).size(0),
                        .columns = model.layer_embeddings.width},
                   {embedding, gate, gated},
                   {embedding, gate, gradient_of(gated), gradient_of(embedding), gradient_of(gate)});
  const TensorId projected =
      replicated_linear(builder, gated, {label + ".projection", label + ".projection", model.hidden}, type);
  builder.enter(Module::norms);
  return dropout_add(builder, normalize(builder, projected, model, label + ".norm"),
                     {.name = label, .label = "add_bias_dropout", .residual = x});
}

int64_t columns_beside_residual(const Architecture& model, int64_t layer) {
  int64_t columns = (model.layers - layer) * model.layer_embeddings.width;
  if (shares_across(model, shared_kv_attention_mixer(), attention_mixer(), layer)) {
    columns += 2 * model.kv_heads * model.head_size;
  }
  if (const Mixer& mixer = shared_global_attention_mixer();
      shares_across(model, mixer, global_attention_mixer(), layer)) {
    columns += 2 * model.size_of(mixer, "kv_heads") * model.size_of(mixer, "head_size");
  }
  return columns;
}

}  // namespace plumbline::inline workload
