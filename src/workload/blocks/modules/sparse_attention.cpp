// The sparse attention of DeepSeek-V3.2 and GLM-5: latent attention over the keys that an indexer chooses.
// As in Megatron-LM, the heads attend to the narrow rows themselves. The weights that would expand those are
// applied to the queries and to the outputs instead.

#include "workload/blocks/modules/sparse_attention.hpp"

#include "core/ranges.hpp"
#include "workload/blocks/modules/compressed_attention.hpp"
#include "workload/blocks/modules/key_selection.hpp"
#include "workload/blocks/modules/latent_attention.hpp"
#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/stand_ins.hpp"

namespace plumbline::inline workload {
namespace {

constexpr const char* sparse_feature = "sparse attention";
constexpr const char* absorb_label = "qkv_transform.pack";

int64_t latent_key_size(const Architecture& model) { return model.latent.kv_rank + model.rotary_size; }

TensorId for_each_head(BlockBuilder& builder, TensorId x, const Architecture& model, const std::string& name,
                       int64_t inputs, int64_t outputs) {
  return grouped_linear(builder, x,
                        {.name = name,
                         .label = "qkv_transform." + name,
                         .type = builder.shape().wide_gemm_type(),
                         .groups = model.heads,
                         .inputs = inputs,
                         .outputs = outputs,
                         .parts = builder.shape().tp,
                         .projection = Projection::none});
}

TensorId absorbed_queries(BlockBuilder& builder, TensorId query_rows, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const TensorId queries = column_parallel_linear(builder, query_rows, query_up_linear(model));
  if (const int64_t rank = shape.fine_tuning.lora_rank;
      shape.fine_tuning.adapts(Projection::kv_up) && !shape.layer.is_frozen) {
    // This adapter is added to the weights that the queries and the outputs absorb.
    const int64_t outputs = model.heads * (model.head_size - model.rotary_size + model.latent.value_size);
    builder.adapter("kv_up.lora.a", {rank, model.latent.kv_rank}, {}, weight_deviation, false);
    builder.adapter("kv_up.lora.b", {outputs, rank}, {0, shape.tp}, 0, false);
  }
  const TensorId absorbed = for_each_head(builder, queries, model, "key_up",
                                          model.head_size - model.rotary_size, model.latent.kv_rank);
  const TensorId with_rotary_part = builder.activation(
      "qkv.queries", {shape.tokens(), model.heads * latent_key_size(model)}, {1, shape.tp});
  return fused_step(builder, absorb_label, {absorbed}, with_rotary_part, Kept::nothing);
}

/// Every TP and CP rank gets the keys of whole sequences, and keeps them.
TensorId latent_keys(BlockBuilder& builder, const Compressed& rows, const Architecture& model) {
  const TensorId own = fused_step(builder, absorb_label,
                                  {normalize(builder, rows.key_value, model, "kv_norm"), rows.shared_key},
                                  builder.token_rows("qkv.keys", latent_key_size(model)), Kept::nothing);
  const TensorId gathered = gather_tokens(builder, own, absorb_label);
  builder.on_backward([=, &builder] {
    builder.set_gradient(own, reduce_to_token_rows(builder, builder.gradient(gathered), absorb_label));
  });
  return gather_context(builder, gathered, "context_exchange");
}

Indexer token_indexer(BlockBuilder& builder, TensorId x, TensorId query_rows, Architecture model) {
  const BlockShape& shape = builder.shape();
  const std::string label = std::string(indexer_label) + ".exchange";
  const TensorId all_x = gather_tokens(builder, x, label);
  const TensorId keys = indexer_linear(
      builder, all_x, "key", model.size_of(*shape.layer.mixer, "index_head_size"), shape.gemm_type());
  model.norm = NormKind::layer;
  const TensorId normalized = normalize(builder, keys, model, "indexer.key_norm");
  return make_indexer(builder, all_x, gather_tokens(builder, query_rows, label), normalized, model);
}

TensorId sparse_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const Mixer& mixer = *shape.layer.mixer;
  builder.beyond_executor(sparse_feature);
  const Compressed rows = compress(builder, x, model);
  const TensorId query_rows = normalize(builder, rows.query, model, "query_norm");
  SelectedAttention attention{.keys = latent_keys(builder, rows, model),
                              .heads = model.heads,
                              .head_size = latent_key_size(model),
                              .value_size = model.latent.kv_rank,
                              .reach = {.ratio = 1, .top_k = model.size_of(mixer, "top_k")}};
  attention.queries = builder.recompute_if(shape.recompute.mla_up_proj, Dropped::output_too,
                                           [&] { return absorbed_queries(builder, query_rows, model); });
  const TensorId values = builder.recompute_if(shape.recompute.core_attn, Dropped::inside, [&] {
    if (contains(mixer.size_names, "index_heads")) {
      attention.indexer = token_indexer(builder, x, query_rows, model);
    }
    return for_each_head(builder, attend_to_selection(builder, attention), model, "value_up",
                         model.latent.kv_rank, model.latent.value_size);
  });
  return row_parallel_linear(builder, values, output_linear(model));
}

std::optional<std::string> find_sparse_fault(const Architecture& model) {
  if (model.latent.query_rank == 0) {
    return "sparse attention's indexer reads latent attention's compressed queries; give a q_lora_rank";
  }
  const MixerLayers* choosers = model.use_of(*find_mixer("sparse_attention"));
  const MixerLayers* sharers = model.use_of(*find_mixer("shared_sparse_attention"));
  if (sharers != nullptr && choosers == nullptr) {
    return "layers that share an earlier layer's choice of keys need a layer with an indexer; give them one";
  }
  return std::nullopt;
}

/// A mixer without an indexer is given the `chooser` whose choice of keys it takes.
Mixer sparse_mixer(std::string_view name, std::vector<std::string> size_names, const Mixer* chooser) {
  return {
      .name = name,
      .write = sparse_attention,
      .split_by_tp = attention_mixer().split_by_tp,
      .fuses_its_norm = false,
      .size_names = std::move(size_names),
      .labels = {selected_attention_label, indexer_label},
      .split_by_cp = [](const Architecture& /*model*/, int64_t /*tp*/) { return std::vector<SplitSize>(); },
      .libraries = {"megatron", "transformers", "deepspeed"},
      .find_fault = find_sparse_fault,
      .stand_in = sparse_feature,
      .in_mtp = chooser,
      .reads_an_earlier_layer = chooser != nullptr};
}

}  // namespace

std::vector<const Mixer*> sparse_attention_mixers() {
  static const Mixer chooser =
      sparse_mixer("sparse_attention", {"index_heads", "index_head_size", "top_k"}, nullptr);
  static const Mixer sharer = sparse_mixer("shared_sparse_attention", {"top_k"}, &chooser);
  std::vector all{&chooser, &sharer};
  append_range(all, compressed_attention_mixers());
  return all;
}

}  // namespace plumbline::inline workload
