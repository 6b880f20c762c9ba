// Mamba-2. The columns of each group are its gate z, its inputs x, B and C, and its steps dt.

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "core/ranges.hpp"
#include "workload/blocks/modules/modules.hpp"
#include "workload/blocks/modules/recurrent.hpp"

namespace plumbline::inline workload {
namespace {

/// The layer before it is sharded.
struct MambaSizes {
  StateSpaceScan scan;
  int64_t conv_width;
  bool conv_bias;
  bool input_bias;
  bool output_bias;
  bool has_norm;
  bool norm_before_gate;
};

MambaSizes mamba_sizes(const Architecture& model, const Mixer& mixer) {
  const auto size = [&](const char* name) { return model.size_of(mixer, name); };
  const auto is_on = [&](const char* name) { return model.optional_size_of(mixer, name) != 0; };
  return {.scan = {.heads = size("heads"),
                   .groups = size("groups"),
                   .head_size = size("head_size"),
                   .state_size = size("state_size"),
                   .chunk = size("chunk")},
          .conv_width = size("conv_width"),
          .conv_bias = is_on("conv_bias"),
          .input_bias = is_on("input_bias"),
          .output_bias = is_on("output_bias"),
          .has_norm = !is_on("no_norm"),
          .norm_before_gate = is_on("norm_before_gate")};
}

int64_t projected_width(const StateSpaceScan& scan) {
  return scan.output_width() + scan.xbc_width() + scan.heads;
}

/// Context-parallel ranks that outnumber the groups each get a copy of a group's B and C.
StateSpaceScan scan_on_rank(StateSpaceScan scan, const BlockShape& shape) {
  scan.type = shape.precision;
  scan.batch = shape.micro_batch;
  scan.sequence = shape.sequence;
  scan.heads /= shape.tp * shape.cp;
  scan.groups = std::max<int64_t>(scan.groups / (shape.tp * shape.cp), 1);
  return scan;
}

TensorId scan_states(BlockBuilder& builder, const StateSpaceScan& scan, TensorId xbc, TensorId dt,
                     int64_t all_heads) {
  const int64_t tp = builder.shape().tp;
  const auto [dt_bias, a_log] = decay_parameters(builder, "mamba", all_heads);
  const TensorId skip = builder.parameter("mamba.skip", {all_heads}, {0, tp}, 1, 0);
  const TensorId y =
      builder.activation("mamba_scan.output", {scan.tokens(), scan.output_width() * tp}, {1, tp});
  const TensorId forward_scratch = scratch_tensor(builder, "mamba_scan", scratch_elements(scan));
  const TensorId backward_scratch =
      scratch_tensor(builder, "mamba_scan", scratch_elements(backward_of(scan)));
  builder.run_both("mamba_scan", scan, {xbc, dt, dt_bias, a_log, skip, y, forward_scratch},
                   {xbc, dt, dt_bias, a_log, skip, gradient_of(y), gradient_of(xbc), gradient_of(dt),
                    gradient_of(dt_bias), gradient_of(a_log), gradient_of(skip), backward_scratch});
  return y;
}

TensorId gate_states(BlockBuilder& builder, TensorId y, TensorId gate, const MambaSizes& sizes,
                     const StateSpaceScan& scan, float epsilon) {
  if (!sizes.has_norm) {
    return apply_gate(builder, y, gate, GateFunction::silu, "mamba_norm");
  }
  const BlockShape& shape = builder.shape();
  const TensorId weight =
      builder.parameter("mamba_norm.weight", {sizes.scan.output_width()}, {0, shape.tp}, 1, 0);
  const GatedNorm norm{.type = scan.type,
                       .rows = scan.tokens(),
                       .groups = scan.groups,
                       .group_size = scan.output_width() / scan.groups,
                       .gates_first = !sizes.norm_before_gate,
                       .epsilon = epsilon};
  const TensorId normalized = gate_and_normalize(builder, norm, y, gate, weight, "mamba_norm");
  if (shape.library->has_triton_scans) {
    // Its scan applies the gate, and keeps its result from both before and after that.
    const TensorId gated = builder.activation_like(y, "mamba_scan.gated");
    builder.hold({gated});
    builder.on_backward([=, &builder] { builder.hold({gated}); });
  }
  return normalized;
}

TensorId mamba(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const MambaSizes sizes = mamba_sizes(model, *shape.layer.mixer);
  const StateSpaceScan scan = scan_on_rank(sizes.scan, shape);
  x = column_parallel_linear(
      builder, x,
      {"mamba_in", "mamba_in", projected_width(sizes.scan), sizes.input_bias, 1, Projection::mixer_in});
  x = to_whole_sequences(builder, x, projected_width(scan), "mamba_in");
  const auto [gate, rest] = cut_columns(
      builder, x,
      {"mamba_in.cut", scan.groups, scan.output_width() / scan.groups, "mamba.gate", "mamba.rest"});
  const std::pair xbc_and_dt =
      cut_columns(builder, rest, {"mamba_in.cut", scan.groups, scan.group_width(), "mamba.xbc", "mamba.dt"});
  // mamba_ssm does not keep the convolution's result.
  const TensorId xbc = builder.recompute_if(shape.library->has_triton_scans, Dropped::output_too, [&] {
    return convolve(builder, xbc_and_dt.first,
                    {"mamba", sizes.scan.xbc_width(), sizes.conv_width, sizes.conv_bias});
  });
  x = scan_states(builder, scan, xbc, xbc_and_dt.second, sizes.scan.heads);
  x = to_own_tokens(builder, gate_states(builder, x, gate, sizes, scan, model.norm_epsilon), "mamba_out");
  x = row_parallel_linear(builder, x,
                          {"mamba_out", "mamba_out", model.hidden, false, 1, Projection::mixer_out});
  if (!sizes.output_bias) {
    return x;
  }
  const TensorId bias = builder.parameter("mamba_out.bias", {model.hidden}, {}, 0, 0);
  return dropout_add(builder, x, {.name = "mamba_out", .label = "mamba_out.bias", .bias = bias});
}

TensorId mamba_and_attention(BlockBuilder& builder, TensorId x, const Architecture& model) {
  const TensorId recurrent = mamba(builder, x, model);
  return dropout_add(builder, attention_mixer().write(builder, x, model),
                     {.name = "mixers", .label = "mamba_out.add", .residual = recurrent});
}

template <const Mixer& (*Which)()>
Mixer mixer_with_mamba(std::string_view name, decltype(Mixer::write) write) {
  return {.name = name,
          .write = write,
          .split_by_tp =
              [](const Architecture& model, int64_t tp) {
                const MambaSizes sizes = mamba_sizes(model, Which());
                std::vector<SplitSize> split{{sizes.scan.groups, "Mamba layers' count of head groups, {}"}};
                if (Which().has_attention) {
                  append_range(split, attention_mixer().split_by_tp(model, tp));
                }
                return split;
              },
          .size_names = {"heads", "head_size", "state_size", "groups", "conv_width", "chunk"},
          .optional_size_names = {"conv_bias", "input_bias", "output_bias", "no_norm", "norm_before_gate"},
          .labels = {"mamba_in", "mamba_conv", "mamba_scan", "mamba_norm", "mamba_out"},
          .split_by_cp =
              [](const Architecture& model, int64_t tp) {
                // CP must divide the rank's heads, and either divide its groups or be a multiple of them.
                // Each size here is one whose divisors all do.
                const StateSpaceScan scan = mamba_sizes(model, Which()).scan;
                const int64_t heads = scan.heads / tp;
                const int64_t groups = scan.groups / tp;
                if (groups == 1) {
                  return std::vector<SplitSize>{{heads, "{} Mamba heads of a TP rank"}};
                }
                return std::has_single_bit(static_cast<uint64_t>(groups))
                           ? std::vector<SplitSize>{{heads & -heads,
                                                     "{} parts that a TP rank's Mamba heads can be split in"}}
                           : std::vector<SplitSize>{{groups, "{} groups of Mamba heads of a TP rank"}};
              },
          .libraries = {"megatron", "transformers", "deepspeed", "automodel"},
          .find_fault = [](const Architecture& model) -> std::optional<std::string> {
            const StateSpaceScan scan = mamba_sizes(model, Which()).scan;
            if (scan.heads % scan.groups == 0) {
              return std::nullopt;
            }
            return fmt::format("{} Mamba heads cannot form {} equal groups; make the groups divide the heads",
                               scan.heads, scan.groups);
          },
          .has_attention = write != mamba};
}

}  // namespace

const Mixer& mamba_mixer() {
  static const Mixer mixer = mixer_with_mamba<mamba_mixer>("mamba", mamba);
  return mixer;
}

const Mixer& mamba_and_attention_mixer() {
  static const Mixer mixer =
      mixer_with_mamba<mamba_and_attention_mixer>("mamba_and_attention", mamba_and_attention);
  return mixer;
}

}  // namespace plumbline::inline workload
