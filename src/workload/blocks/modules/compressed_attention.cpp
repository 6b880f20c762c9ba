// DeepSeek-V4's attention. All heads share one vector for each token, as both key and value. A query sees a
// window of those, and in most layers also entries that each pool several tokens of the whole sequence.

#include "workload/blocks/modules/compressed_attention.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "workload/blocks/modules/key_selection.hpp"
#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/stand_ins.hpp"

namespace plumbline::inline workload {
namespace {

constexpr const char* compressed_feature = "compressed attention";
constexpr const char* compressor_label = "compressor";

struct Compressor {
  /// It is the indexer's, and not the attention's.
  bool is_for_indexer = false;
  int64_t width = 0;
  int64_t ratio = 0;
  /// An entry also pools the tokens of the entry before it, through projections of their own.
  bool overlaps = false;
};

/// Pools each group of tokens into one entry, by a softmax over their gates.
TensorId pool_tokens(BlockBuilder& builder, TensorId x, const Architecture& model, const Compressor& how) {
  const BlockShape& shape = builder.shape();
  const int64_t columns = (how.overlaps ? 2 : 1) * how.width;
  const auto project = [&](const char* what) {
    const std::string name = fmt::format("{}.{}", compressor_label, what);
    return how.is_for_indexer ? indexer_linear(builder, x, name, columns, shape.wide_gemm_type())
                              : replicated_linear(builder, x, {name, name, columns}, shape.wide_gemm_type());
  };
  const TensorId values = project("values");
  const TensorId gates = project("gates");
  const std::string name =
      how.is_for_indexer ? fmt::format("{}.{}", indexer_label, compressor_label) : compressor_label;
  const TensorId bias = builder.parameter(name + ".position_bias", {how.ratio, columns}, {}, 0, 0);
  const TensorId entries = builder.activation(
      name + ".entries", {shape.micro_batch * ceil_div(shape.own_sequence(), how.ratio), how.width});
  return normalize(builder, fused_step(builder, name + ".pool", {values, gates, bias}, entries), model,
                   name + ".norm");
}

/// A CP rank's first windows and groups reach back into the rows of the rank before it.
void pass_boundary_rows(BlockBuilder& builder, const Architecture& model, int64_t rows) {
  if (builder.shape().cp == 1) {
    return;
  }
  const auto exchange = [=, &builder, hidden = model.hidden] {
    const TensorId sent = builder.activation("attention.boundary", {rows, hidden});
    builder.communicate("context_exchange", {CollectiveKind::sendrecv, Group::context}, sent,
                        builder.activation_like(sent, "attention.boundary.received"));
  };
  exchange();
  builder.on_backward(exchange);
}

/// Each group of heads is projected to a low rank alone, and then all groups together.
TensorId project_in_groups(BlockBuilder& builder, TensorId heads, const Architecture& model) {
  // An MTP layer's mixer need not be among the model's, and all of them have these two sizes.
  const Mixer& sized = *std::ranges::find_if(model.other_mixers, [](const MixerLayers& use) {
                          return use.sizes.contains("output_groups");
                        })->mixer;
  const int64_t groups = model.size_of(sized, "output_groups");
  const TensorId narrow = grouped_linear(builder, heads,
                                         {.name = "group_projection",
                                          .label = "attention_linear_projection.groups",
                                          .type = builder.shape().wide_gemm_type(),
                                          .groups = groups,
                                          .inputs = model.heads * model.head_size / groups,
                                          .outputs = model.size_of(sized, "output_rank")});
  return row_parallel_linear(builder, narrow, output_linear(model));
}

TensorId compressed_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const Mixer& mixer = *shape.layer.mixer;
  const auto size_or_0 = [&](const char* name) { return model.optional_size_of(mixer, name); };
  builder.beyond_executor(compressed_feature);
  const Reach reach{.window = model.window,
                    .ratio = size_or_0("ratio"),
                    .top_k = size_or_0("top_k"),
                    .has_one_piece = true};
  pass_boundary_rows(builder, model, std::max(reach.window, reach.ratio));
  const auto narrow = [&](const std::string& name, int64_t columns) {
    const Linear down{name + "_down",
                      fmt::format("qkv_transform.{}_down", name),
                      columns,
                      false,
                      1,
                      name == "query" ? Projection::query_down : Projection::kv_down};
    return normalize(builder, replicated_linear(builder, x, down, shape.gemm_type()), model, name + "_norm");
  };
  const TensorId query_rows = narrow("query", model.latent.query_rank);
  SelectedAttention attention{.keys = narrow("kv", model.head_size),
                              .heads = model.heads,
                              .head_size = model.head_size,
                              .value_size = model.head_size,
                              .reach = reach};
  attention.queries = builder.recompute_if(shape.recompute.mla_up_proj, Dropped::output_too, [&] {
    const TensorId queries = column_parallel_linear(builder, query_rows, query_up_linear(model));
    return fused_step(builder, "qk_norm", {queries},
                      builder.activation("qkv.queries", {shape.tokens(), model.heads * model.head_size}));
  });
  builder.parameter("attention.sinks", {model.heads}, {}, 0, 0);

  const bool has_indexer = reach.top_k > 0;
  if (reach.ratio > 0) {
    const TensorId entries = gather_context(
        builder, pool_tokens(builder, x, model, {false, model.head_size, reach.ratio, has_indexer}),
        "context_exchange");
    const int64_t rows = shape.tokens() + builder.tensor(entries).size(0);
    attention.keys = fused_step(builder, std::string(compressor_label) + ".join", {attention.keys, entries},
                                builder.activation("qkv.keys", {rows, model.head_size}), Kept::nothing);
  }
  if (has_indexer) {
    const TensorId keys =
        pool_tokens(builder, x, model, {true, size_or_0("index_head_size"), reach.ratio, true});
    attention.indexer = make_indexer(builder, x, query_rows, keys, model);
  }
  const TensorId heads = builder.recompute_if(shape.recompute.core_attn, Dropped::inside,
                                              [&] { return attend_to_selection(builder, attention); });
  return project_in_groups(builder, heads, model);
}

std::optional<std::string> find_compressed_fault(const Architecture& model) {
  if (model.latent.query_rank == 0 || std::ssize(model.window_layers) != model.layers) {
    return "compressed attention needs a query rank, and a sliding window in every layer; give both";
  }
  for (const MixerLayers& use : model.other_mixers) {
    const auto groups = use.sizes.find("output_groups");
    if (groups != use.sizes.end() && groups->second > 0 &&
        model.heads * model.head_size % groups->second != 0) {
      return fmt::format("{} output groups do not divide the heads' {} columns; change either",
                         groups->second, model.heads * model.head_size);
    }
  }
  return std::nullopt;
}

Mixer compressed_mixer(std::string_view name, std::vector<std::string> size_names, const Mixer* in_mtp) {
  append_range(size_names, {"output_groups", "output_rank"});
  return {
      .name = name,
      .write = compressed_attention,
      .split_by_tp =
          [](const Architecture& /*model*/, int64_t /*tp*/) {
            return std::vector<SplitSize>{{1, "{} key/value head of compressed attention"}};
          },
      .fuses_its_norm = false,
      .size_names = std::move(size_names),
      .optional_size_names = {"rope_base"},
      .labels = {selected_attention_label, compressor_label, indexer_label, "hyper_connection"},
      .split_by_cp = [](const Architecture& /*model*/, int64_t /*tp*/) { return std::vector<SplitSize>(); },
      .libraries = {"megatron", "transformers", "deepspeed"},
      .find_fault = find_compressed_fault,
      .stand_in = compressed_feature,
      .in_mtp = in_mtp};
}

}  // namespace

std::vector<const Mixer*> compressed_attention_mixers() {
  static const Mixer uncompressed = compressed_mixer("uncompressed_attention", {}, nullptr);
  static const Mixer sparse = compressed_mixer(
      "compressed_sparse_attention", {"ratio", "index_heads", "index_head_size", "top_k"}, &uncompressed);
  static const Mixer heavy = compressed_mixer("heavily_compressed_attention", {"ratio"}, &uncompressed);
  return {&uncompressed, &sparse, &heavy};
}

}  // namespace plumbline::inline workload
