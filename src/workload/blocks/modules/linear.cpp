#include "workload/blocks/modules/adapters.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {
namespace {

/// y[tokens, outputs] = x[tokens, inputs] weight[outputs, inputs]^T, on one rank.
struct LinearGemm {
  DataType type;
  int64_t tokens;
  int64_t inputs;
  int64_t outputs;

  Gemm of(GemmRole role, bool bias = false) const {
    Gemm gemm = linear_gemm(role, type, tokens, inputs, outputs);
    gemm.bias = bias;
    return gemm;
  }
};

/// Applies to the gathers and scatters that overlap only under --tp-comm-overlap, which splits the GEMM into
/// pieces.
Overlap if_asked(const BlockBuilder& builder, Overlap overlap) {
  return builder.shape().overlap_tensor_parallel ? overlap : Overlap::none;
}

/// The bytes that quantising moves for each element, over the four of a copy. A cast reads two, and writes
/// the result by rows and by columns. Scaling by the tensor's own maximum reads it once more.
double cast_traffic_ratio(Fp8Recipe recipe) {
  switch (recipe) {
    case Fp8Recipe::tensorwise: return (2 + 2 + 2) / 4.0;
    case Fp8Recipe::nvfp4: return (2 + 2 + 2 * 9 / 16.0) / 4;
    default: return 1;
  }
}

/// What a linear layer needs beside its operands, in fine-tuning and under autocast.
class WeightUse {
 public:
  /// Make it just before the forward GEMM.
  WeightUse(BlockBuilder& builder, TensorId weight, TensorId x, const Linear& linear, DataType type)
      : builder_(&builder), label_(linear.label), weight_(weight) {
    const BlockShape& shape = builder.shape();
    // Routers and the head are no linear layers to bitsandbytes.
    is_nf4_ = shape.fine_tuning.is_quantised && linear.projection != Projection::router &&
              (linear.projection != Projection::none || !linear.parts.empty());
    if (!builder.trains(weight) && (is_nf4_ || type == DataType::fp8)) {
      builder.mark_narrow(weight);
    }
    if (shape.autocast == Autocast::whole && !is_nf4_) {
      cast_weight_ = whole_weight(".autocast", 1.5);
    }
    // Each of the modules that read the normalised fp32 rows makes its own 16-bit copy of them.
    if (shape.autocast == Autocast::whole && builder.trains(weight) && linear.parts.size() > 1) {
      const Tensor rows = builder.tensor(x);
      copies_ = builder.activation(linear.name + ".input_copies",
                                   {rows.size(0), std::ssize(linear.parts) - 1, rows.size(1)});
    }
    dequantise();
  }

  /// Call this before each GEMM that reads the weight.
  void dequantise() {
    if (is_nf4_) {
      widened_ = whole_weight(".dequantise", 0.63);
    }
  }
  /// Call this after it.
  void hold() const {
    for (const std::optional<TensorId>& held : {cast_weight_, copies_, widened_}) {
      if (held) {
        builder_->hold({*held});
      }
    }
  }

 private:
  TensorId whole_weight(const char* label_ending, double traffic_ratio) {
    const Tensor weight = builder_->tensor(weight_);
    const int64_t inputs = weight.size(weight.global_shape.size() - 1);
    const TensorId copy = builder_->activation(weight.name + ".copy", {weight.elements() / inputs, inputs});
    copy_rows(*builder_, label_ + label_ending, copy, copy);
    builder_->scale_traffic(traffic_ratio);
    return copy;
  }

  BlockBuilder* builder_;
  std::string label_;
  TensorId weight_;
  bool is_nf4_ = false;
  std::optional<TensorId> cast_weight_;
  std::optional<TensorId> copies_;
  std::optional<TensorId> widened_;
};

}  // namespace

Linear up_linear(const std::string& name, const std::string& label, int64_t width,
                 const Architecture& model) {
  if (!model.gated_mlp) {
    return {.name = name, .label = label, .outputs = width, .projection = Projection::up};
  }
  return {name,
          label,
          width,
          false,
          2,
          Projection::gate_up,
          {{Projection::gate, width}, {Projection::up, width}}};
}

Linear down_linear(const std::string& name, const std::string& label, const Architecture& model) {
  return {.name = name, .label = label, .outputs = model.hidden, .projection = Projection::down};
}

Linear qkv_linear(const Architecture& model, int64_t tp, int64_t copies) {
  const int64_t queries = (model.gated_attention ? 2 : 1) * model.heads * model.head_size;
  const int64_t keys = model.kv_heads * model.head_size;
  Linear linear{.name = "qkv",
                .label = "qkv_transform",
                .outputs = queries + copies * keys,
                .bias = model.qkv_bias,
                .projection = Projection::qkv,
                .parts = {{Projection::query, queries}, {Projection::key, keys}, {Projection::value, keys}},
                .groups = std::max<int64_t>(model.kv_heads / tp, 1)};
  linear.parts.resize(1 + copies);
  return linear;
}

Linear query_up_linear(const Architecture& model) {
  return {.name = "query_up",
          .label = "qkv_transform.query_up",
          .outputs = model.heads * model.head_size,
          .projection = Projection::query_up};
}

Linear output_linear(const Architecture& model) {
  return {.name = "projection",
          .label = "attention_linear_projection",
          .outputs = model.hidden,
          .projection = Projection::output};
}

TensorId gather_tokens(BlockBuilder& builder, TensorId rows, const std::string& label, Overlap overlap) {
  if (!builder.shape().sequence_parallel) {
    return rows;
  }
  const Tensor part = builder.tensor(rows);
  const TensorId whole =
      builder.add({part.name + ".gathered", part.type, Role::activation, part.global_shape});
  builder.communicate(label, {CollectiveKind::all_gather, Group::tensor, overlap}, rows, whole);
  return whole;
}

TensorId reduce_to_token_rows(BlockBuilder& builder, TensorId partial, const std::string& label,
                              Overlap overlap) {
  if (!builder.shape().sequence_parallel) {
    builder.communicate(label, {CollectiveKind::all_reduce, Group::tensor, overlap}, partial, partial);
    return partial;
  }
  const Tensor term = builder.tensor(partial);
  const TensorId rows = builder.add(
      {term.name + ".scattered", term.type, Role::activation, term.global_shape, {0, builder.shape().tp}});
  builder.communicate(label, {CollectiveKind::reduce_scatter, Group::tensor, overlap}, partial, rows);
  return rows;
}

TensorId move_to(BlockBuilder& builder, TensorId from, TensorId to, const Move& move) {
  builder.communicate(move.label, {move.forward, move.group}, from, to);
  builder.on_backward([=, &builder] {
    builder.communicate(move.label, {move.backward, move.group}, builder.gradient(to),
                        builder.new_gradient(from));
  });
  return to;
}

TensorId regroup(BlockBuilder& builder, TensorId columns, TensorId part, const std::string& label) {
  const Tensor own = builder.tensor(columns);
  const TensorId whole =
      own.shard.parts == 1
          ? columns
          : move_to(builder, columns, builder.activation(own.name + ".gathered", own.global_shape),
                    {label, Group::tensor, CollectiveKind::all_gather, CollectiveKind::reduce_scatter});
  copy_rows(builder, label + ".slice", whole, part);
  builder.on_backward([=, &builder] {
    copy_rows(builder, label + ".slice", builder.gradient(part), builder.new_gradient(whole));
  });
  return part;
}

TensorId as_operand(BlockBuilder& builder, TensorId x, DataType gemm_type, const std::string& label,
                    Quantised where) {
  if (gemm_type != DataType::fp8) {
    return x;
  }
  builder.beyond_executor("fp8");
  const Tensor wide = builder.tensor(x);
  Tensor narrow = wide;
  narrow.name += ".fp8";
  narrow.type = DataType::fp8;
  const Fp8Recipe recipe = builder.shape().fp8_recipe;
  if (recipe == Fp8Recipe::nvfp4) {
    // The tensor counts bytes, and has fewer of them in each row.
    narrow.global_shape.back() = nvfp4_bytes(narrow.global_shape.back());
  }
  const TensorId cast = builder.add(std::move(narrow));
  builder.run(label + cast_label_ending,
              Dropout{.type = wide.type, .rows = wide.size(0), .columns = wide.elements() / wide.size(0)},
              {x, cast});
  builder.scale_traffic(where == Quantised::by_its_gemm ? 0 : cast_traffic_ratio(recipe));
  return cast;
}

TensorId replicated_linear(BlockBuilder& builder, TensorId x, const Linear& linear, DataType type) {
  const Tensor input = builder.tensor(x);
  const LinearGemm gemm{type, input.size(0), input.size(1), linear.outputs};
  const TensorId weight =
      builder.parameter(linear.name + ".weight", {gemm.outputs, gemm.inputs}, {}, 0, weight_deviation);
  const TensorId y = builder.token_rows(linear.name + ".output", gemm.outputs);
  const TensorId operand = as_operand(builder, x, type, linear.label);
  WeightUse use(builder, weight, x, linear, type);
  builder.run(linear.label, gemm.of(GemmRole::output), {operand, weight, y});
  use.hold();
  Adapters adapters(builder, linear, gemm.inputs, WeightSplit::none, 1);
  adapters.forward(x, y);

  builder.on_backward([=, &builder]() mutable {
    const TensorId d_y = as_operand(builder, builder.gradient(y), type, linear.label);
    const TensorId d_x = builder.activation_like(x, linear.name + ".input_gradient");
    use.dequantise();
    builder.run(linear.label + ".input_gradient", gemm.of(GemmRole::input_gradient), {d_y, weight, d_x});
    use.hold();
    adapters.backward(x, builder.gradient(y), d_x);
    builder.run_weight_gradient(linear.label, gemm.of(GemmRole::weight_gradient),
                                {d_y, operand, builder.gradient(weight)});
    builder.add_gradient(linear.label, x, d_x);
  });
  return y;
}

TensorId grouped_linear(BlockBuilder& builder, TensorId x, const GroupedLinear& linear) {
  const Tensor input = builder.tensor(x);
  const auto gemm =
      [=, one = LinearGemm{linear.type, input.size(0), linear.inputs, linear.outputs}](GemmRole role) {
        Gemm all = one.of(role);
        all.batch = linear.groups / linear.parts;
        return all;
      };
  const TensorId weight =
      builder.parameter(linear.name + ".weight", {linear.groups, linear.outputs, linear.inputs},
                        {0, linear.parts}, 0, weight_deviation);
  const TensorId y = builder.activation(linear.name + ".output",
                                        {input.global_shape.front(), linear.groups * linear.outputs},
                                        input.shard.dimension == 0 ? input.shard : Shard{1, linear.parts});
  const TensorId operand = as_operand(builder, x, linear.type, linear.label);
  builder.run(linear.label, gemm(GemmRole::output), {operand, weight, y});
  // Transformers has the groups as one linear layer.
  Adapters adapters(builder,
                    {.name = linear.name,
                     .label = linear.label,
                     .outputs = linear.groups * linear.outputs,
                     .projection = linear.projection},
                    linear.inputs, WeightSplit::by_output, linear.parts);
  adapters.forward(x, y);

  builder.on_backward([=, &builder] {
    const TensorId d_y = as_operand(builder, builder.gradient(y), linear.type, linear.label);
    if (linear.has_input_gradient) {
      const TensorId d_x = builder.activation_like(x, linear.name + ".input_gradient");
      builder.run(linear.label + ".input_gradient", gemm(GemmRole::input_gradient), {d_y, weight, d_x});
      adapters.backward(x, builder.gradient(y), d_x);
      builder.add_gradient(linear.label, x, d_x);
    } else {
      adapters.backward(x, builder.gradient(y), std::nullopt);
    }
    builder.run_weight_gradient(linear.label, gemm(GemmRole::weight_gradient),
                                {d_y, operand, builder.gradient(weight)});
  });
  return y;
}

TensorId column_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear) {
  const BlockShape& shape = builder.shape();
  const LinearGemm gemm{shape.gemm_type(), shape.tokens(), builder.tensor(x).size(1),
                        linear.sections * linear.outputs / shape.tp};
  const TensorId weight =
      builder.parameter(linear.name + ".weight", {linear.sections, linear.outputs, gemm.inputs},
                        {1, shape.tp}, 0, weight_deviation);
  std::optional<TensorId> bias;
  if (linear.bias) {
    bias = builder.parameter(linear.name + ".bias", {linear.sections, linear.outputs}, {1, shape.tp}, 0, 0);
  }
  const TensorId y = builder.activation(linear.name + ".output",
                                        {gemm.tokens, linear.sections, linear.outputs}, {2, shape.tp});
  const TensorId operand = as_operand(builder, x, gemm.type, linear.label);
  WeightUse use(builder, weight, x, linear, gemm.type);
  const TensorId gathered = gather_tokens(builder, operand, linear.label, if_asked(builder, Overlap::next));
  builder.run(linear.label, gemm.of(GemmRole::output, linear.bias), {gathered, weight, bias, y});
  use.hold();
  Adapters adapters(builder, linear, gemm.inputs, WeightSplit::by_output, shape.tp);
  adapters.forward(gathered, y);

  builder.on_backward([=, &builder]() mutable {
    const TensorId d_y = as_operand(builder, builder.gradient(y), gemm.type, linear.label);
    const bool keeps_gathered = builder.shape().library->keeps_gathered_input;
    const bool gathers_again = !keeps_gathered && (builder.trains(weight) || adapters.needs_input());
    const TensorId all_x =
        gathers_again ? gather_tokens(builder, operand, linear.label, Overlap::next) : gathered;
    const TensorId partial = builder.activation(linear.name + ".input_gradient", {gemm.tokens, gemm.inputs});
    use.dequantise();
    builder.run(linear.label + ".input_gradient", gemm.of(GemmRole::input_gradient), {d_y, weight, partial});
    use.hold();
    adapters.backward(all_x, builder.gradient(y), partial);
    // The reduction hides behind the weight gradient, if there is one and the framework arranges that.
    const Overlap beside = keeps_gathered           ? if_asked(builder, Overlap::previous)
                           : builder.trains(weight) ? Overlap::next
                                                    : Overlap::none;
    const TensorId d_x = reduce_to_token_rows(builder, partial, linear.label, beside);
    builder.run_weight_gradient(linear.label, gemm.of(GemmRole::weight_gradient),
                                {d_y, all_x, builder.gradient(weight)});
    if (bias) {
      builder.run(linear.label + ".bias_gradient",
                  BiasGradient{builder.shape().precision, gemm.tokens, gemm.outputs},
                  {builder.gradient(y), builder.gradient(*bias)});
    }
    builder.add_gradient(linear.label, x, d_x);
  });
  return y;
}

TensorId row_parallel_linear(BlockBuilder& builder, TensorId x, const Linear& linear) {
  const BlockShape& shape = builder.shape();
  const LinearGemm gemm{shape.gemm_type(), shape.tokens(), builder.tensor(x).size(1), linear.outputs};
  const TensorId weight = builder.parameter(linear.name + ".weight", {linear.outputs, gemm.inputs * shape.tp},
                                            {1, shape.tp}, 0, weight_deviation);
  const TensorId partial = builder.activation(linear.name + ".output", {gemm.tokens, gemm.outputs});
  const TensorId operand = as_operand(builder, x, gemm.type, linear.label);
  WeightUse use(builder, weight, x, linear, gemm.type);
  builder.run(linear.label, gemm.of(GemmRole::output), {operand, weight, partial});
  use.hold();
  Adapters adapters(builder, linear, gemm.inputs * shape.tp, WeightSplit::by_input, shape.tp);
  adapters.forward(x, partial);
  const TensorId y =
      reduce_to_token_rows(builder, partial, linear.label, if_asked(builder, Overlap::previous));

  builder.on_backward([=, &builder]() mutable {
    use.dequantise();
    const TensorId d_y =
        gather_tokens(builder, as_operand(builder, builder.gradient(y), gemm.type, linear.label),
                      linear.label, if_asked(builder, Overlap::next));
    builder.run(linear.label + ".input_gradient", gemm.of(GemmRole::input_gradient),
                {d_y, weight, builder.new_gradient(x)});
    use.hold();
    adapters.backward(x, d_y, builder.gradient(x));
    builder.run_weight_gradient(linear.label, gemm.of(GemmRole::weight_gradient),
                                {d_y, operand, builder.gradient(weight)});
  });
  return y;
}

TensorId sum_over_ranks(BlockBuilder& builder, TensorId partial, const std::string& label) {
  const TensorId rows = reduce_to_token_rows(builder, partial, label);
  builder.on_backward([=, &builder] {
    builder.set_gradient(partial, gather_tokens(builder, builder.gradient(rows), label));
  });
  return rows;
}

}  // namespace plumbline::inline workload
