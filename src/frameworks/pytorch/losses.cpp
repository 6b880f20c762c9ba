#include "frameworks/pytorch/losses.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "workload/blocks/modules/adapters.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline frameworks {
namespace {

/// What cross-entropy holds and moves for each logit, in bytes. The peaks count all of its tensors.
struct LogitBytes {
  int64_t kept = 0;
  int64_t forward_peak = 0;
  int64_t backward_peak = 0;
  double forward_traffic = 0;
  double backward_traffic = 0;
};

/// The logits are cast to fp32, and their log-softmax is kept. Backward has that, its gradient and the
/// logits'.
constexpr LogitBytes eager_bytes{4, 10, 12, 14, 22};
/// Gemma 2 also keeps the tanh that caps them.
constexpr LogitBytes capped_bytes{6, 12, 14, 26, 36};
/// torchtitan's own form under TP keeps the 16-bit logits, and has fp32 temporaries and a mask in both
/// passes.
constexpr LogitBytes split_bytes{2, 11, 15, 37, 53};
constexpr LogitBytes compiled_bytes{2, 2, 4, 4, 4};
/// Triton kernels write the gradient over the logits.
constexpr LogitBytes in_place_bytes{2, 2, 2, 2, 4};

/// A loss that holds only a part of the logits at a time.
struct LossChunks {
  int64_t logits = 0;
  /// The backward pass computes the logits again.
  bool is_recomputed = false;
  /// The weight's gradient is summed in a tensor of its own, of this many bytes for each element.
  int64_t sum_bytes = 0;
};

TensorId byte_tensor(BlockBuilder& builder, const char* name, int64_t elements, int64_t bytes) {
  return builder.add({name, DataType::uint8, Role::activation, {elements, std::max<int64_t>(bytes, 0)}});
}

/// One pass over all logits, in which a copy would move four bytes for each.
void pass_over_logits(BlockBuilder& builder, int64_t entries, double bytes,
                      const std::vector<TensorId>& alive) {
  const BlockShape& shape = builder.shape();
  builder.run("cross_entropy", Dropout{.type = shape.precision, .rows = shape.tokens(), .columns = entries},
              {alive.begin(), alive.end()});
  builder.scale_traffic(bytes / 4);
}

TensorId summed_losses(BlockBuilder& builder) {
  const TensorId losses =
      builder.add({"loss.output", DataType::fp32, Role::activation, {builder.shape().tokens()}});
  builder.hold({losses});
  for (int sum = 0; sum < 3; ++sum) {
    builder.communicate("cross_entropy", {}, losses, losses);
  }
  return losses;
}

TensorId whole_loss(BlockBuilder& builder, TensorId rows, const Architecture& model,
                    const LogitBytes& bytes) {
  const TensorId logits = column_parallel_linear(builder, rows, logits_linear(builder, model));
  const Tensor all = builder.tensor(logits);
  const int64_t own_bytes = element_bytes(all.type);
  const TensorId kept =
      bytes.kept > own_bytes ? byte_tensor(builder, "loss.log_softmax", all.elements(), bytes.kept) : logits;
  const int64_t scratch_bytes = bytes.forward_peak - bytes.kept - (kept == logits ? 0 : own_bytes);
  pass_over_logits(builder, all.size(2), bytes.forward_traffic,
                   {logits, kept, byte_tensor(builder, "loss.scratch", all.elements(), scratch_bytes)});
  builder.on_backward([=, &builder] {
    pass_over_logits(
        builder, all.size(2), bytes.backward_traffic,
        {kept, builder.new_gradient(logits),
         byte_tensor(builder, "loss.scratch", all.elements(), bytes.backward_peak - bytes.kept - own_bytes)});
  });
  return summed_losses(builder);
}

/// The kernels have the size of all chunks together, and the tensors that of one.
TensorId chunked_loss(BlockBuilder& builder, TensorId rows, const Architecture& model,
                      const LogitBytes& bytes, const LossChunks& chunks) {
  const BlockShape& shape = builder.shape();
  const Linear linear = logits_linear(builder, model);
  const int64_t entries = linear.outputs / shape.tp;
  const TensorId weight = builder.parameter(linear.name + ".weight", {linear.outputs, model.hidden},
                                            {0, shape.tp}, 0, weight_deviation);
  const auto gemm = [type = shape.gemm_type(), tokens = shape.tokens(), hidden = model.hidden,
                     entries](GemmRole role) { return linear_gemm(role, type, tokens, hidden, entries); };
  const TensorId x = gather_tokens(builder, rows, linear.label);
  const TensorId chunk = byte_tensor(builder, "loss.chunk", chunks.logits, bytes.forward_peak);
  builder.run(linear.label, gemm(GemmRole::output), {x, weight, chunk});
  pass_over_logits(builder, entries, bytes.forward_traffic, {chunk});
  builder.on_backward([=, &builder] {
    const TensorId d_chunk = byte_tensor(builder, "loss.chunk.gradient", chunks.logits, bytes.backward_peak);
    const TensorId partial = builder.activation_like(x, "logits.input_gradient");
    if (chunks.is_recomputed) {
      builder.run(linear.label, gemm(GemmRole::output), {x, weight, d_chunk});
    }
    pass_over_logits(builder, entries, bytes.backward_traffic, {d_chunk, x});
    builder.run(linear.label + ".input_gradient", gemm(GemmRole::input_gradient), {d_chunk, weight, partial});
    builder.run_weight_gradient(linear.label, gemm(GemmRole::weight_gradient),
                                {d_chunk, x, builder.gradient(weight)});
    builder.hold(
        {byte_tensor(builder, "logits.gradient_sum", builder.tensor(weight).elements(), chunks.sum_bytes)});
    builder.add_gradient(linear.label, rows, reduce_to_token_rows(builder, partial, linear.label));
  });
  return summed_losses(builder);
}

}  // namespace

TensorId transformers_loss(BlockBuilder& builder, TensorId rows, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  if (shape.loss == LossKernel::chunked) {
    // TRL's tiles.
    const int64_t logits =
        std::min<int64_t>(shape.tokens(), 4096) * std::min<int64_t>(model.vocabulary, 32768);
    const int64_t sum_bytes = shape.autocast == Autocast::whole ? 0 : 4;
    return chunked_loss(builder, rows, model, in_place_bytes,
                        {.logits = logits, .is_recomputed = true, .sum_bytes = sum_bytes});
  }
  if (shape.loss == LossKernel::liger) {
    // A chunk has about as many logits as the hidden rows have elements, and up to twice that, since its
    // tokens are a power of two.
    const int64_t tokens = ceil_div(shape.tokens(), ceil_div(model.vocabulary, model.hidden));
    return chunked_loss(builder, rows, model, in_place_bytes,
                        {.logits = 2 * tokens * model.vocabulary, .sum_bytes = 4});
  }
  const LogitBytes& eager = model.origin.model_type == "gemma2" ? capped_bytes : eager_bytes;
  return whole_loss(builder, rows, model, shape.kernels == LayerKernels::compiled ? compiled_bytes : eager);
}

TensorId legacy_torchtitan_loss(BlockBuilder& builder, TensorId rows, const Architecture& model) {
  return whole_loss(builder, rows, model,
                    builder.shape().loss == LossKernel::compiled ? compiled_bytes : eager_bytes);
}

TensorId torchtitan_loss(BlockBuilder& builder, TensorId rows, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const LogitBytes& bytes = shape.kernels == LayerKernels::compiled ? compiled_bytes
                            : shape.tp > 1                          ? split_bytes
                                                                    : eager_bytes;
  if (shape.loss != LossKernel::chunked) {
    return whole_loss(builder, rows, model, bytes);
  }
  const int64_t entries = padded_vocabulary(model, shape.tp) / shape.tp;
  return chunked_loss(builder, rows, model, bytes,
                      {.logits = ceil_div(shape.tokens() * entries, shape.loss_chunks)});
}

}  // namespace plumbline::inline frameworks
