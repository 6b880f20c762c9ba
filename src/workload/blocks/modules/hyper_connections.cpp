// DeepSeek-V4's hyper-connections (mHC). They move and keep what Megatron-LM's fused kernels do.

#include "workload/blocks/modules/hyper_connections.hpp"

#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/stand_ins.hpp"

namespace plumbline::inline workload {
namespace {

constexpr const char* streams_feature = "hyper-connections";
constexpr const char* streams_label = "hyper_connection";

/// Each token's mixing weights: a projection of its streams, with a bias, and a scale for each kind of
/// weight. The streams' norm has no weight, so it only scales the result.
TensorId mixing_weights(BlockBuilder& builder, TensorId streams, const std::string& name, int64_t count,
                        int64_t kinds) {
  const std::string label = std::string(streams_label) + ".weights";
  const TensorId logits = replicated_linear(
      builder, streams, {name, label, count, false, 1, Projection::none}, builder.shape().wide_gemm_type());
  const TensorId bias = builder.parameter(name + ".bias", {count}, {}, 0, 0);
  const TensorId scale = builder.parameter(name + ".scale", {kinds}, {}, 1, 0);
  const TensorId weights = builder.activation_like(logits, name + ".weights");
  return fused_step(builder, label, {logits, bias, scale}, weights);
}

TensorId read_streams(BlockBuilder& builder, TensorId streams, TensorId weights, const Architecture& model,
                      const std::string& name) {
  return fused_step(builder, std::string(streams_label) + ".read", {streams, weights},
                    builder.token_rows(name + ".mixed", model.hidden));
}

}  // namespace

TensorId expand_streams(BlockBuilder& builder, TensorId x, const Architecture& model) {
  builder.beyond_executor(streams_feature);
  return fused_step(builder, "embedding.streams", {x},
                    builder.token_rows("embedding.streams", model.residual_width()), Kept::nothing);
}

TensorId with_hyper_connection(BlockBuilder& builder, TensorId streams, const Architecture& model,
                               const std::string& name, const std::function<TensorId(TensorId)>& part) {
  builder.beyond_executor(streams_feature);
  builder.enter(Module::norms);
  // One weight reads each stream, one writes it, and a square of them mixes the streams.
  const int64_t count = model.residual_streams;
  const TensorId weights = mixing_weights(builder, streams, name, (2 + count) * count, 3);
  const TensorId result = part(read_streams(builder, streams, weights, model, name));
  builder.enter(Module::norms);
  return fused_step(builder, std::string(streams_label) + ".write", {streams, result, weights},
                    builder.activation_like(streams, name + ".streams"));
}

TensorId add_to_streams(BlockBuilder& builder, TensorId embedded, TensorId streams,
                        const Architecture& model) {
  const char* label = "mtp.projection";
  const Tensor all = builder.tensor(streams);
  const TensorId rows = builder.activation(
      "mtp.streams", {all.global_shape.front() * model.residual_streams, model.hidden}, all.shard);
  const auto project = [&](TensorId x, const char* name) {
    return grouped_linear(builder, x,
                          {.name = name,
                           .label = label,
                           .type = builder.shape().gemm_type(),
                           .inputs = model.hidden,
                           .outputs = model.hidden});
  };
  const TensorId each = project(normalize(builder, fused_step(builder, label, {streams}, rows, Kept::nothing),
                                          model, "mtp.hidden_norm"),
                                "mtp.hidden_projection");
  return fused_step(builder, label, {each, project(embedded, "mtp.embedding_projection")},
                    builder.activation_like(streams, "mtp.projected"), Kept::nothing);
}

TensorId collapse_streams(BlockBuilder& builder, TensorId streams, const Architecture& model) {
  builder.beyond_executor(streams_feature);
  const std::string name = "final_connection";
  return read_streams(builder, streams, mixing_weights(builder, streams, name, model.residual_streams, 1),
                      model, name);
}

}  // namespace plumbline::inline workload
