// Gated DeltaNet. The columns of each key head are its values' gate z, its query, key and values, and their b
// and a.

#include <fmt/core.h>

#include <optional>

#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/recurrent.hpp"

namespace plumbline::inline workload {
namespace {

/// The layer before it is sharded.
DeltaRule whole_delta_rule(const Architecture& model) {
  const auto size = [&](const char* name) { return model.size_of(delta_net_mixer(), name); };
  return {.key_heads = size("key_heads"),
          .value_heads = size("value_heads"),
          .key_size = size("key_size"),
          .value_size = size("value_size")};
}

int64_t projected_width(const DeltaRule& rule) {
  return rule.output_width() + rule.qkv_width() + 2 * rule.value_heads;
}

DeltaRule rule_on_rank(DeltaRule rule, const BlockShape& shape) {
  rule.type = shape.precision;
  rule.batch = shape.micro_batch;
  rule.sequence = shape.sequence;
  rule.key_heads /= shape.tp * shape.cp;
  rule.value_heads /= shape.tp * shape.cp;
  return rule;
}

/// Megatron-LM copies the normalised queries and keys for each value head, and copies the gate. Those are
/// kept, with the inverse that flash-linear-attention makes for each chunk and the norm's result before its
/// gate.
void copy_for_triton(BlockBuilder& builder, const DeltaRule& rule) {
  const int64_t repeated = rule.values_per_key() > 1 ? 2 * rule.key_size : 0;
  const TensorId copies = builder.activation(
      "delta_rule.copies", {rule.tokens(), rule.value_heads * (repeated + 2 * rule.value_size + rule.chunk)});
  const auto copy = [=, &builder] {
    copy_rows(builder, "delta_rule.copies", copies, copies);
    // The queries, keys and values are also made contiguous, and the first two are normalised in a pass.
    const int64_t prepared = rule.tokens() * (rule.qkv_width() + 2 * rule.key_heads * rule.key_size);
    builder.scale_traffic(1 + static_cast<double>(prepared) /
                                  static_cast<double>(builder.tensor(copies).elements()));
  };
  copy();
  builder.on_backward(copy);
}

TensorId apply_delta_rule(BlockBuilder& builder, const DeltaRule& rule, TensorId qkv, TensorId gates,
                          int64_t all_value_heads) {
  const int64_t tp = builder.shape().tp;
  if (builder.shape().library->has_triton_scans) {
    copy_for_triton(builder, rule);
  }
  const auto [dt_bias, a_log] = decay_parameters(builder, "delta", all_value_heads);
  const TensorId y =
      builder.activation("delta_rule.output", {rule.tokens(), rule.output_width() * tp}, {1, tp});
  const TensorId forward_scratch = scratch_tensor(builder, "delta_rule", scratch_elements(rule));
  const TensorId backward_scratch =
      scratch_tensor(builder, "delta_rule", scratch_elements(backward_of(rule)));
  builder.run_both("delta_rule", rule, {qkv, gates, dt_bias, a_log, y, forward_scratch},
                   {qkv, gates, dt_bias, a_log, gradient_of(y), gradient_of(qkv), gradient_of(gates),
                    gradient_of(dt_bias), gradient_of(a_log), backward_scratch});
  return y;
}

/// Qwen3-Next has this projection as two linear layers, and Qwen3.5 as four.
Linear delta_input(const DeltaRule& whole, int64_t own_key_heads, const FineTuning& tuning) {
  using enum Projection;
  Linear linear{.name = "delta_in",
                .label = "delta_in",
                .outputs = projected_width(whole),
                .projection = none,
                .groups = own_key_heads};
  if (tuning.adapts(delta_qkvz) || tuning.adapts(delta_ba)) {
    linear.parts = {{delta_qkvz, whole.output_width() + whole.qkv_width()},
                    {delta_ba, 2 * whole.value_heads}};
  } else {
    linear.parts = {{delta_z, whole.output_width()},
                    {delta_qkv, whole.qkv_width()},
                    {delta_b, whole.value_heads},
                    {delta_a, whole.value_heads}};
  }
  return linear;
}

TensorId write_delta_net(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const DeltaRule whole = whole_delta_rule(model);
  const DeltaRule rule = rule_on_rank(whole, shape);
  x = column_parallel_linear(builder, x, delta_input(whole, rule.key_heads, shape.fine_tuning));
  x = to_whole_sequences(builder, x, projected_width(rule), "delta_in");
  const std::pair gate_and_rest = cut_columns(
      builder, x,
      {"delta_in.cut", rule.key_heads, rule.output_width() / rule.key_heads, "delta.gate", "delta.rest"});
  const auto [qkv, gates] =
      cut_columns(builder, gate_and_rest.second,
                  {"delta_in.cut", rule.key_heads, rule.group_width(), "delta.qkv", "delta.ba"});
  x = convolve(builder, qkv, {"delta", whole.qkv_width(), model.size_of(delta_net_mixer(), "conv_width")});
  const TensorId y = apply_delta_rule(builder, rule, x, gates, whole.value_heads);
  const TensorId weight = builder.weight_shared_by_heads("delta_norm.weight", rule.value_size);
  const GatedNorm norm{.type = rule.type,
                       .rows = rule.tokens() * rule.value_heads,
                       .group_size = rule.value_size,
                       .gates_first = false,
                       .epsilon = model.norm_epsilon};
  x = builder.recompute_if(shape.recompute.gdn_norm_out, Dropped::output_too, [&] {
    return to_own_tokens(builder,
                         gate_and_normalize(builder, norm, y, gate_and_rest.first, weight, "delta_norm"),
                         "delta_out");
  });
  return row_parallel_linear(builder, x,
                             {"delta_out", "delta_out", model.hidden, false, 1, Projection::mixer_out});
}

}  // namespace

const Mixer& delta_net_mixer() {
  static const Mixer mixer{
      .name = "delta_net",
      .write =
          [](BlockBuilder& builder, TensorId x, const Architecture& model) {
            return builder.recompute_if(builder.shape().recompute.gdn, Dropped::inside,
                                        [&] { return write_delta_net(builder, x, model); });
          },
      .split_by_tp =
          [](const Architecture& model, int64_t /*tp*/) {
            return std::vector<SplitSize>{
                {whole_delta_rule(model).key_heads, "{} key heads of Gated DeltaNet"}};
          },
      .size_names = {"key_heads", "value_heads", "key_size", "value_size", "conv_width"},
      .labels = {"delta_in", "delta_conv", "delta_rule", "delta_norm", "delta_out"},
      .split_by_cp =
          [](const Architecture& model, int64_t tp) {
            return std::vector<SplitSize>{
                {whole_delta_rule(model).key_heads / tp, "{} key heads of Gated DeltaNet on a TP rank"}};
          },
      .libraries = {"megatron", "transformers", "deepspeed", "automodel"},
      .find_fault = [](const Architecture& model) -> std::optional<std::string> {
        const DeltaRule rule = whole_delta_rule(model);
        if (rule.value_heads % rule.key_heads == 0) {
          return std::nullopt;
        }
        return fmt::format(
            "{} value heads of Gated DeltaNet cannot share {} key heads equally; make the key heads divide "
            "them",
            rule.value_heads, rule.key_heads);
      },
      .has_attention = false};
  return mixer;
}

}  // namespace plumbline::inline workload
