#include "workload/blocks/modules/modules.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline workload {

TensorId normalize(BlockBuilder& builder, TensorId x, const Architecture& model, const std::string& name) {
  const Tensor input = builder.tensor(x);
  const std::string label = model.norm == NormKind::layer ? "layer_norm" : "rms_norm";
  const Norm norm{.type = input.type,
                  .kind = model.norm,
                  .rows = input.size(0),
                  .columns = input.size(1),
                  .epsilon = model.norm_epsilon};
  const TensorId weight = builder.parameter(name + ".weight", {norm.columns}, {}, 1, 0);
  std::optional<TensorId> bias;
  if (model.norm == NormKind::layer) {
    bias = builder.parameter(name + ".bias", {norm.columns}, {}, 0, 0);
  }
  const TensorId y = builder.activation_like(x, name + ".output");
  builder.run(label, norm, {x, weight, bias, y});

  builder.on_backward([=, &builder] {
    // A skip connection has already given x a gradient.
    const std::optional<TensorId> d_residual = builder.gradient_if_any(x);
    Norm backward = backward_of(norm);
    backward.residual = d_residual.has_value();
    builder.run(label, backward,
                {x, weight, builder.gradient(y), d_residual, builder.new_gradient(x),
                 builder.gradient(weight), builder.gradient_if_any(bias)});
  });
  return y;
}

TensorId activate(BlockBuilder& builder, TensorId x, const Architecture& model, const Activate& how) {
  const Tensor input = builder.tensor(x);
  const Activation activation{.type = input.type,
                              .function = model.activation,
                              .rows = input.size(0),
                              .columns = input.size(2),
                              .gated = model.gated_mlp,
                              .bias = how.bias};
  const std::string label = how.label_prefix + describe(activation).operation;
  const int64_t width = input.global_shape.back();
  const Shard by_width{1, input.shard.parts};
  std::optional<TensorId> bias;
  if (how.bias) {
    bias = builder.parameter(how.name + ".bias", {input.size(1), width}, by_width, 0, 0);
  }
  const TensorId y = builder.activation(how.name + ".activated", {activation.rows, width}, by_width);
  const double traffic_ratio = how.is_fused ? 0 : 1;
  builder.run(label, activation, {x, bias, y});
  builder.scale_traffic(traffic_ratio);

  builder.on_backward([=, &builder] {
    const TensorId d_x = builder.new_gradient(x);
    builder.run(label, backward_of(activation), {x, bias, builder.gradient(y), d_x});
    builder.scale_traffic(traffic_ratio);
    if (bias) {
      builder.run(label + ".bias_gradient",
                  BiasGradient{input.type, activation.rows, input.size(1) * input.size(2)},
                  {d_x, builder.gradient(*bias)});
    }
  });
  return y;
}

TensorId dense_mlp(BlockBuilder& builder, TensorId x, const Architecture& model, int64_t width) {
  builder.enter(Module::mlp);
  x = column_parallel_linear(builder, x, up_linear("mlp_up", "mlp_h_to_4h", width, model));
  x = activate(builder, x, model, {.name = "mlp_up", .bias = model.mlp_bias});
  return row_parallel_linear(builder, x, down_linear("mlp_down", "mlp_4h_to_h", model));
}

std::pair<TensorId, TensorId> cut_columns(BlockBuilder& builder, TensorId x, const ColumnCut& cut) {
  const Tensor whole = builder.tensor(x);
  const int64_t tokens = whole.size(0);
  const int64_t parts = whole.shard.parts;
  const SplitColumns split{.type = whole.type,
                           .rows = tokens * cut.groups,
                           .left = cut.first_width,
                           .right = whole.elements() / tokens / cut.groups - cut.first_width};
  const TensorId first =
      builder.activation(cut.first_name, {tokens, parts * cut.groups * split.left}, {1, parts});
  const TensorId second =
      builder.activation(cut.second_name, {tokens, parts * cut.groups * split.right}, {1, parts});
  const double traffic_ratio = builder.shape().library->views_columns ? 0 : 1;
  builder.run(cut.label, split, {x, first, second});
  builder.scale_traffic(traffic_ratio);
  builder.on_backward([=, &builder, label = cut.label] {
    builder.run(label, backward_of(split),
                {builder.gradient(first), builder.gradient(second), builder.new_gradient(x)});
    builder.scale_traffic(traffic_ratio);
  });
  return {first, second};
}

TensorId apply_gate(BlockBuilder& builder, TensorId x, TensorId gate, GateFunction function,
                    const std::string& label) {
  const Tensor input = builder.tensor(x);
  const Gate kernel{.type = input.type,
                    .function = function,
                    .rows = input.size(0),
                    .columns = input.elements() / input.size(0)};
  const TensorId y = builder.activation_like(x, input.name + ".gated");
  builder.run_both(label, kernel, {x, gate, y}, {x, gate, gradient_of(y), gradient_of(x), gradient_of(gate)});
  return y;
}

void copy_rows(BlockBuilder& builder, const std::string& label, TensorId from, TensorId to) {
  const Tensor source = builder.tensor(from);
  const Tensor target = builder.tensor(to);
  const Tensor& rows = target.elements() < source.elements() ? target : source;
  builder.run(label,
              Dropout{.type = source.type, .rows = rows.size(0), .columns = rows.elements() / rows.size(0)},
              {from, to});
}

TensorId dropout_add(BlockBuilder& builder, TensorId x, const DropoutAdd& dropout) {
  if (dropout.rate == 0 && !dropout.bias && !dropout.residual) {
    return x;
  }
  const Tensor input = builder.tensor(x);
  const bool by_head = input.global_shape.size() == 4;
  const int64_t columns = input.global_shape.back();
  const Dropout kernel{.type = input.type,
                       .rows = input.elements() / columns,
                       .columns = columns,
                       .rate = dropout.rate,
                       .bias = dropout.bias.has_value(),
                       .residual = dropout.residual.has_value(),
                       .heads = by_head ? input.size(1) : 1,
                       .sequence = by_head ? input.size(2) : 1};
  const std::optional<TensorId> bias = dropout.bias;
  std::optional<TensorId> mask;
  if (dropout.rate > 0) {
    mask = builder.add(
        {dropout.name + ".mask", DataType::uint8, Role::activation, input.global_shape, input.shard});
  }
  const TensorId y = builder.activation_like(x, dropout.name + ".dropped");
  builder.run(dropout.label, kernel, {x, bias, dropout.residual, y, mask}, dropout.name);

  builder.on_backward([=, &builder] {
    const TensorId d_y = builder.gradient(y);
    if (dropout.residual) {
      builder.add_gradient(dropout.label, *dropout.residual, d_y);
    }
    if (mask) {
      builder.run(dropout.label, backward_of(kernel), {mask, d_y, builder.new_gradient(x)});
    } else {
      builder.set_gradient(x, d_y);
    }
    if (bias) {
      builder.run(dropout.label + ".bias_gradient", BiasGradient{input.type, kernel.rows, columns},
                  {builder.gradient(x), builder.gradient(*bias)});
    }
  });
  return y;
}

}  // namespace plumbline::inline workload
