#include "workload/blocks/blocks.hpp"

#include "core/ranges.hpp"
#include "workload/blocks/modules/gemma.hpp"
#include "workload/blocks/modules/hyper_connections.hpp"
#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/sparse_attention.hpp"
#include "workload/blocks/modules/vision.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline workload {
namespace {

TensorId look_up_tokens(BlockBuilder& builder, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const int64_t vocabulary = padded_vocabulary(model, shape.tp);
  const Embedding lookup{.type = shape.precision,
                         .rows = shape.tokens(),
                         .columns = model.hidden,
                         .entries = vocabulary / shape.tp};
  const TensorId ids = builder.add({token_ids_name, DataType::int32, Role::data, {shape.tokens()}});
  const auto add_table = [&](const std::string& name) {
    return builder.parameter(name, {vocabulary, model.hidden}, {0, shape.tp}, 0, weight_deviation);
  };
  const TensorId original = add_table(embedding_weight_name);
  const TensorId table = shape.fine_tuning.saves_embedding
                             ? add_table(std::string(saved_table_prefix) + embedding_weight_name)
                             : original;
  const TensorId partial = builder.activation("embedding.output", {shape.tokens(), model.hidden});
  builder.run("embedding", lookup, {ids, table, partial});
  builder.on_backward([=, &builder] {
    builder.run("embedding", backward_of(lookup), {ids, builder.gradient(partial), builder.gradient(table)});
    if (builder.shape().library->builds_table_gradient) {
      builder.hold({builder.activation("embedding.table_gradient", {lookup.entries, lookup.columns})});
    }
  });
  return sum_over_ranks(builder, partial, "embedding");
}

void add_learned_positions(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const AddPositions add{.type = builder.shape().precision,
                         .rows = builder.tensor(x).size(0),
                         .columns = model.hidden,
                         .sequence = builder.shape().sequence,
                         .positions = model.max_positions};
  const TensorId table =
      builder.parameter("positions.weight", {model.max_positions, model.hidden}, {}, 0, weight_deviation);
  builder.run_both("embedding.positions", add, {table, x}, {gradient_of(x), gradient_of(table)});
}

TensorId mixer_module(BlockBuilder& builder, TensorId x, const Architecture& model) {
  builder.enter(Module::attention);
  return builder.shape().layer.mixer->write(builder, x, model);
}

TensorId mlp_module(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const LayerSpec& layer = builder.shape().layer;
  if (!layer.has_experts()) {
    return dense_mlp(builder, x, model,
                     (layer.feed_forward == FeedForward::wide_dense ? 2 : 1) * model.mlp_width);
  }
  return builder.recompute_if(builder.shape().recompute.moe, Dropped::inside,
                              [&] { return mix_experts(builder, x, model); });
}

/// A norm that stands alone can be recomputed alone. The others are fused into the linear layer after them.
TensorId pre_norm(BlockBuilder& builder, TensorId x, const Architecture& model, const char* name,
                  bool stands_alone) {
  builder.enter(Module::norms);
  if (model.lacks_pre_norms) {
    return x;
  }
  return builder.recompute_if(builder.shape().recompute.layernorm && stands_alone, Dropped::output_too,
                              [&] { return normalize(builder, x, model, name); });
}

/// The names around one of a layer's two parts.
struct PartNames {
  /// Its last linear layer, whose bias is added with the skip connection.
  const char* linear;
  const char* post_norm;
  const char* connection;
};

/// Adds `part` to `skipped`. The part reads `input`, which is the same unless the parts run in parallel.
TensorId with_skip_connection(BlockBuilder& builder, TensorId input, TensorId skipped,
                              const Architecture& model, const PartNames& names, bool has_bias,
                              const std::function<TensorId(TensorId)>& part) {
  if (model.residual_streams > 0) {
    return with_hyper_connection(builder, input, model, names.connection, part);
  }
  TensorId x = part(input);
  DropoutAdd add{
      .name = names.linear, .label = "add_bias_dropout", .rate = model.hidden_dropout, .residual = skipped};
  if (has_bias) {
    add.bias = builder.parameter(add.name + ".bias", {model.hidden}, {}, 0, 0);
  }
  builder.enter(Module::norms);
  return dropout_add(builder, model.post_norms ? normalize(builder, x, model, names.post_norm) : x, add);
}

TensorId transformer_layer(BlockBuilder& builder, TensorId input, const Architecture& model) {
  const LayerSpec& layer = builder.shape().layer;
  const auto mix = [&](TensorId rows) {
    const bool stands_alone = !layer.mixer->fuses_its_norm || builder.shape().library->engine != nullptr;
    return mixer_module(builder, pre_norm(builder, rows, model, "attention_norm", stands_alone), model);
  };
  const auto feed_forward = [&](TensorId rows) {
    if (layer.has_experts() && model.experts.beside_dense_mlp) {
      return experts_beside_mlp(builder, rows, model);
    }
    return builder.recompute_if(builder.shape().recompute.mlp && !layer.has_experts(), Dropped::inside, [&] {
      return mlp_module(builder, pre_norm(builder, rows, model, "mlp_norm", layer.has_experts()), model);
    });
  };
  TensorId x = input;
  if (layer.has_mixer()) {
    x = with_skip_connection(builder, x, x, model,
                             {"projection", "attention_post_norm", "attention_connection"},
                             model.output_bias && layer.mixer->has_attention, mix);
  }
  if (layer.feed_forward != FeedForward::none) {
    x = with_skip_connection(builder, model.parallel_residual ? input : x, x, model,
                             {"mlp_down", "mlp_post_norm", "mlp_connection"},
                             model.mlp_bias && !layer.has_experts(), feed_forward);
  }
  return model.layer_embeddings.width > 0 ? add_layer_embedding(builder, x, model) : x;
}

TensorId side_by_side(BlockBuilder& builder, TensorId left, TensorId right) {
  const Tensor rows = builder.tensor(left);
  const SplitColumns split{
      .type = rows.type, .rows = rows.size(0), .left = rows.size(1), .right = rows.size(1)};
  const TensorId both = builder.token_rows("mtp.joined", 2 * split.left);
  builder.run("mtp.join", backward_of(split), {left, right, both});
  builder.run_in_backward("mtp.join", split, {gradient_of(both), gradient_of(left), gradient_of(right)});
  return both;
}

TensorId project_side_by_side(BlockBuilder& builder, TensorId embedded, TensorId input,
                              const Architecture& model) {
  TensorId x = side_by_side(builder, embedded, normalize(builder, input, model, "mtp.hidden_norm"));
  x = column_parallel_linear(builder, x, {"mtp.projection", "mtp.projection", model.hidden});
  return regroup(builder, x, builder.token_rows("mtp.projected", model.hidden), "mtp.projection");
}

/// The embedding and the head stay out of fp8, and are not among the layers that overlap TP.
BlockShape outside_layers(BlockShape shape) {
  shape.gemms = shape.gemms == DataType::fp8 ? std::nullopt : shape.gemms;
  shape.overlap_tensor_parallel = false;
  return shape;
}

}  // namespace

const std::vector<const Mixer*>& mixers() {
  static const std::vector<const Mixer*> all = [] {
    std::vector known{&attention_mixer(), &latent_attention_mixer(), &mamba_mixer(),
                      &mamba_and_attention_mixer(), &delta_net_mixer()};
    append_range(known, sparse_attention_mixers());
    append_range(known, gemma_mixers());
    return known;
  }();
  return all;
}

Block embedding_block(const Architecture& model, const BlockShape& shape) {
  BlockBuilder builder("embedding", outside_layers(shape));
  builder.enter(Module::embedding);
  TensorId x = look_up_tokens(builder, model);
  if (!model.rotary) {
    add_learned_positions(builder, x, model);
  }
  x = add_images(builder, x, model);
  builder.enter(Module::embedding);
  x = dropout_add(builder, x,
                  {.name = "embedding", .label = "embedding.dropout", .rate = model.embedding_dropout});
  if (model.layer_embeddings.width > 0) {
    x = make_layer_embeddings(builder, x, model);
  }
  return builder.finish(std::nullopt, model.residual_streams > 0 ? expand_streams(builder, x, model) : x);
}

Block layer_block(const Architecture& model, const BlockShape& shape, LayerPart part) {
  BlockBuilder builder("layer", shape);
  const TensorId input =
      builder.token_rows("input", part == LayerPart::whole ? model.residual_width() : model.hidden);
  const auto module = part == LayerPart::whole       ? transformer_layer
                      : part == LayerPart::attention ? mixer_module
                                                     : mlp_module;
  return builder.finish(input, module(builder, input, model));
}

Block mtp_block(const Architecture& model, const BlockShape& shape) {
  BlockBuilder builder("mtp", shape);
  builder.beyond_executor("multi-token prediction");
  const TensorId input = builder.token_rows("input", model.residual_width());
  builder.enter(Module::embedding);
  const TensorId next_tokens = look_up_tokens(builder, model);
  builder.enter(Module::mtp);
  const TensorId embedded = normalize(builder, next_tokens, model, "mtp.embedding_norm");
  const bool has_streams = model.residual_streams > 0;
  TensorId x = (has_streams ? add_to_streams : project_side_by_side)(builder, embedded, input, model);
  x = transformer_layer(builder, x, model);
  builder.enter(Module::mtp);
  x = has_streams ? collapse_streams(builder, x, model) : x;
  return builder.finish(input, normalize(builder, x, model, "mtp.final_norm"));
}

Linear logits_linear(BlockBuilder& builder, const Architecture& model) {
  const int64_t tp = builder.shape().tp;
  Linear linear{.name = model.tied_embeddings ? "embedding" : "logits",
                .label = "logit_block",
                .outputs = padded_vocabulary(model, tp),
                .projection = Projection::none};
  if (builder.shape().fine_tuning.saves_head) {
    builder.parameter(linear.name + ".weight", {linear.outputs, model.hidden}, {0, tp}, 0, weight_deviation);
    linear.name = std::string(saved_table_prefix) + "logits";
  }
  return linear;
}

Block head_block(const Architecture& model, const BlockShape& shape) {
  BlockBuilder builder("head", outside_layers(shape));
  const auto losses_of = [&](TensorId x) {
    if (const Engine* engine = shape.library->engine) {
      return engine->write_loss(builder, x, model);
    }
    return token_losses(builder, column_parallel_linear(builder, x, logits_linear(builder, model)), model);
  };
  builder.enter(Module::head);
  const TensorId input = builder.token_rows("head.input", model.residual_width());
  const TensorId x =
      normalize(builder, model.residual_streams > 0 ? collapse_streams(builder, input, model) : input, model,
                "final_norm");
  for (int64_t depth = 0; depth < shape.mtp_layers; ++depth) {
    builder.beyond_executor("multi-token prediction");
    losses_of(builder.token_rows("mtp.output", model.hidden));
  }
  return builder.finish(input, losses_of(x), BlockBuilder::Ending::loss);
}

}  // namespace plumbline::inline workload
