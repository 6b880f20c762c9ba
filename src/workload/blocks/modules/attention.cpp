#include <algorithm>
#include <cmath>

#include "core/counts.hpp"
#include "workload/blocks/modules/context.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {
namespace {

/// [batch, heads, sequence, columns], split by head.
TensorId by_head(BlockBuilder& builder, const Heads& heads, const std::string& name, int64_t columns) {
  const int64_t tp = builder.shape().tp;
  return builder.activation("attention." + name,
                            {heads.batch, heads.query_heads * tp, heads.sequence, columns}, {1, tp});
}

/// c = a b, or a b^T, for each head.
TensorId multiply_by_head(BlockBuilder& builder, const Heads& heads, const std::string& label, TensorId a,
                          TensorId b, bool transpose_b) {
  const DataType type = builder.shape().wide_gemm_type();
  const DataType result = builder.shape().precision;
  const int64_t m = heads.sequence;
  const int64_t k = builder.tensor(a).size(3);
  const int64_t n = builder.tensor(b).size(transpose_b ? 2 : 3);
  const int64_t batch = heads.batch * heads.query_heads;
  const TensorId c = by_head(builder, heads, label, n);
  builder.run(label, Gemm{type, result, batch, m, n, k, false, transpose_b}, {a, b, c});
  // Steps are taken in reverse, so the left gradient comes first.
  if (transpose_b) {
    builder.run_in_backward(label + ".right_gradient", Gemm{type, result, batch, n, k, m, true},
                            {gradient_of(c), a, gradient_of(b)});
  } else {
    builder.run_in_backward(label + ".right_gradient", Gemm{type, result, batch, k, n, m, true},
                            {a, gradient_of(c), gradient_of(b)});
  }
  builder.run_in_backward(label + ".left_gradient", Gemm{type, result, batch, m, k, n, false, !transpose_b},
                          {gradient_of(c), b, gradient_of(a)});
  return c;
}

void attend_unfused(BlockBuilder& builder, TensorId qkv, TensorId output, const Heads& heads, float dropout) {
  const DataType type = builder.shape().precision;
  const SplitHeads split{.type = type, .heads = heads};
  const TensorId query = by_head(builder, heads, "query", heads.head_size);
  const TensorId key = by_head(builder, heads, "key", heads.head_size);
  const TensorId value = by_head(builder, heads, "value", heads.value_size);
  builder.run_both("split_heads", split, {qkv, query, key, value},
                   {gradient_of(query), gradient_of(key), gradient_of(value), gradient_of(qkv)});

  const TensorId scores = multiply_by_head(builder, heads, "attention_score", query, key, true);
  const CausalSoftmax softmax{.type = type,
                              .matrices = heads.batch * heads.query_heads,
                              .sequence = heads.sequence,
                              .window = builder.shape().layer.window,
                              .scale = 1 / std::sqrt(static_cast<float>(heads.head_size))};
  const TensorId probabilities = by_head(builder, heads, "probabilities", heads.sequence);
  if (type == DataType::fp32 && builder.shape().library->has_unfused_fp32_softmax) {
    // Its fused softmax is for 16 bits. PyTorch scales and masks the scores in a pass each.
    for (const char* label : {"softmax.scale", "softmax.mask"}) {
      copy_rows(builder, label, scores, scores);
      builder.on_backward(
          [=, &builder] { copy_rows(builder, label, builder.gradient(scores), builder.gradient(scores)); });
    }
  }
  builder.run_both("softmax", softmax, {scores, probabilities},
                   {probabilities, gradient_of(probabilities), gradient_of(scores)});

  const TensorId dropped =
      dropout_add(builder, probabilities, {.name = attention_mask_name, .label = "dropout", .rate = dropout});
  const TensorId mixed = multiply_by_head(builder, heads, "attention_over_value", dropped, value, false);
  const MergeHeads merge{.type = type, .heads = heads};
  builder.run_both("merge_heads", merge, {mixed, output}, {gradient_of(output), gradient_of(mixed)});
}

/// The tokens that attend only to each other: Llama 4's chunk, or a packed document. It is 0 for the sample.
int64_t chunk_length(const BlockShape& shape, const Architecture& model) {
  const int64_t window = shape.layer.window;
  const int64_t chunk = model.window_is_chunk && window > 0 ? window : shape.sequence;
  const int64_t length = std::min(chunk, shape.document_length > 0 ? shape.document_length : shape.sequence);
  return length < shape.sequence ? length : 0;
}

}  // namespace

Heads in_chunks(BlockBuilder& builder, Heads heads, const Architecture& model) {
  const int64_t chunk = chunk_length(builder.shape(), model);
  if (chunk == 0) {
    return heads;
  }
  const int64_t chunks = ceil_div(heads.sequence, chunk);
  const int64_t last = heads.sequence - (chunks - 1) * chunk;
  if (last != chunk) {
    builder.beyond_executor(
        "a sequence that is no multiple of the attention's chunk or the documents' length");
  }
  // Equal chunks with as many query-key pairs stand in for unequal ones.
  const double squares = static_cast<double>(chunks - 1) * std::pow(static_cast<double>(chunk), 2) +
                         std::pow(static_cast<double>(last), 2);
  heads.sequence = std::llround(std::sqrt(squares / static_cast<double>(chunks)));
  heads.batch *= chunks;
  return heads;
}

TensorId attend_and_project(BlockBuilder& builder, TensorId qkv, const Architecture& model,
                            std::optional<TensorId> gate) {
  const BlockShape& shape = builder.shape();
  const Heads heads = local_heads(model, shape);
  if (model.attention_sinks) {
    builder.parameter("attention.sinks", {model.heads}, {0, shape.tp}, 0, 0);
  }
  TensorId output =
      builder.activation("attention.output", {shape.tokens(), model.heads * heads.value_size}, {1, shape.tp});
  builder.recompute_if(shape.recompute.core_attn, Dropped::inside, [&] {
    const float dropout = model.attention_dropout;
    if (exchanges_heads(shape)) {
      attend_by_head(builder, qkv, output, model);
    } else if (const int64_t chunk = chunk_length(shape, model); shape.cp > 1 && chunk > 0) {
      // A query sees half of its chunk on average.
      const int64_t window = shape.layer.window > 0 ? shape.layer.window : chunk;
      attend_fused(builder, qkv, output, heads, dropout, std::min(ceil_div(chunk, 2), window));
    } else if (shape.fused_attention) {
      attend_fused(builder, qkv, output, in_chunks(builder, heads, model), dropout);
    } else {
      attend_unfused(builder, qkv, output, in_chunks(builder, heads, model), dropout);
    }
    return output;
  });
  if (gate) {
    output = apply_gate(builder, output, *gate, GateFunction::sigmoid, "attention_gate");
  }
  return row_parallel_linear(builder, output, output_linear(model));
}

}  // namespace plumbline::inline workload
