#include "frameworks/pytorch/eager_layers.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "core/ranges.hpp"

namespace plumbline::inline frameworks {
namespace {

struct EagerPass {
  /// Short-lived bytes for each element.
  double scratch_bytes = 0;
  /// Its memory traffic over the fused kernel's.
  double traffic_ratio = 1;
  int launches = 1;
};

/// What a chain of operations costs in place of one kernel.
struct EagerCost {
  int64_t elements = 0;
  /// The bytes that autograd keeps for each element, beyond the fused kernel's.
  double kept_bytes = 0;
  EagerPass forward;
  EagerPass backward;
};

TensorId add_bytes(Block& block, const Operation& owner, const char* ending, double bytes) {
  block.tensors.push_back({.name = owner.label + ending,
                           .type = DataType::uint8,
                           .global_shape = {std::llround(bytes)},
                           .module = owner.module});
  return block.tensors.size() - 1;
}

bool is_backward_kernel(const Kernel& kernel) {
  return std::visit(
      [](const auto& kind) {
        if constexpr (requires { kind.pass; }) {
          return kind.pass == Pass::backward;
        }
        return false;
      },
      kernel);
}

/// A backward kernel's first operand is its forward one's, except that softmax reads its result. Selective
/// recompute repeats forward kernels, and then the last one keeps the tensors.
void apply_costs(Block& block, const std::function<EagerCost(Operation&, Kernel&)>& cost_of) {
  std::map<std::pair<size_t, TensorId>, Operation*> forwards;
  for (std::vector<Operation>* operations : {&block.forward, &block.backward}) {
    for (Operation& operation : *operations) {
      auto* kernel = std::get_if<Kernel>(&operation.work);
      const EagerCost cost = kernel != nullptr ? cost_of(operation, *kernel) : EagerCost();
      if (cost.elements == 0) {
        continue;
      }
      const auto elements = static_cast<double>(cost.elements);
      const bool is_backward = is_backward_kernel(*kernel);
      const EagerPass& pass = is_backward ? cost.backward : cost.forward;
      operation.traffic_ratio *= pass.traffic_ratio;
      operation.launches = pass.launches;
      operation.held.push_back(add_bytes(block, operation, ".scratch", elements * pass.scratch_bytes));
      const bool reads_result = !is_backward && std::holds_alternative<CausalSoftmax>(*kernel);
      const std::pair link(kernel->index(), operation.tensors[reads_result ? 1 : 0]);
      if (!is_backward) {
        forwards[link] = &operation;
      } else if (const auto forward = forwards.find(link); forward != forwards.end()) {
        operation.held.push_back(add_bytes(block, operation, ".saved", elements * cost.kept_bytes));
        forward->second->held.push_back(operation.held.back());
      }
    }
  }
}

/// It keeps an fp32 copy in place of its input, and for the weight's gradient the normalised rows. Backward,
/// autograd retraces the cast, the square, the mean and two multiplications.
EagerCost written_out_norm(int64_t elements, bool is_trained, bool scales_in_fp32) {
  const double normalised_bytes = !is_trained ? 0 : scales_in_fp32 ? 4 : 2;
  return {elements, 2 + normalised_bytes, {4, 9, 8}, {12, is_trained ? 12.0 : 11.0, 16}};
}

EagerCost eager_activation(const Activation& kernel, const Architecture& model) {
  const int64_t elements = kernel.rows * kernel.columns;
  if (model.gate_limit > 0) {
    // Two clamps, a scaled sigmoid, a shift and two multiplications.
    return {elements, 8, {2, 5, 7}, {8, 6, 14}};
  }
  if (kernel.gated) {
    return {elements, 2, {0, 10.0 / 6, 2}, {2, 1.8, 3}};
  }
  // GPT-2 writes out the tanh form of GELU.
  return model.origin.model_type == "gpt2" ? EagerCost{elements, 6, {4, 9, 8}, {6, 9, 12}} : EagerCost();
}

/// The costs that both libraries have.
EagerCost shared_cost(const Kernel& kernel, const Architecture& model, const BlockShape& shape) {
  const bool is_eager = shape.kernels == LayerKernels::eager;
  if (const auto* activation = std::get_if<Activation>(&kernel); activation != nullptr && is_eager) {
    return eager_activation(*activation, model);
  }
  if (const auto* rope = std::get_if<Rope>(&kernel); rope != nullptr && is_eager) {
    const Heads& heads = rope->heads;
    return {
        heads.tokens() * (heads.query_heads + heads.kv_heads) * rope->rotary_size, 0, {6, 5, 10}, {6, 6, 14}};
  }
  if (const auto* combine = std::get_if<Combine>(&kernel)) {
    // The rows are put back in order, weighted in fp32, and summed.
    return {combine->rows * combine->top_k * combine->columns, 0, {6, 5, 4}, {8, 5, 6}};
  }
  if (std::holds_alternative<Route>(kernel) || std::holds_alternative<SortByExpert>(kernel)) {
    return {1, 0, {0, 1, 6}, {0, 1, 6}};
  }
  return {};
}

bool caps_logits(const Architecture& model) { return model.origin.model_type == "gemma2"; }

/// Without packing, a window is a mask. PyTorch's kernel for masks wants each query head's own keys and
/// values, keeps the mask in 16 bits, and computes the hidden scores too.
EagerCost masked_attention(Attention& kernel, const BlockShape& shape, const Architecture& model) {
  const Heads& heads = kernel.heads;
  if (kernel.window == 0 || kernel.window > heads.sequence || shape.document_length > 0 ||
      model.attention_sinks) {
    return {};
  }
  kernel.window = 0;
  const int64_t repeated = (heads.query_heads - heads.kv_heads) * (heads.head_size + heads.value_size);
  return {heads.tokens() * (repeated + heads.sequence), 2, {0, 2, 4}, {0, 2, 3}};
}

EagerCost transformers_cost(const Block& block, const Operation& operation, Kernel& kernel,
                            const Architecture& model, const BlockShape& shape) {
  const bool is_eager = shape.kernels == LayerKernels::eager;
  const auto is_trained = [&] { return !block.tensors[operation.tensors[1]].is_frozen; };
  const bool scales_in_fp32 = model.zero_centred_norms || model.lacks_pre_norms || model.attention_sinks;
  if (const auto* norm = std::get_if<Norm>(&kernel)) {
    const int64_t elements = norm->rows * norm->columns;
    const bool is_wide = shape.autocast == Autocast::whole;
    return norm->kind == NormKind::rms && is_eager
               ? written_out_norm(elements, is_trained(), scales_in_fp32 || is_wide)
           : is_wide ? EagerCost{elements, 2, {4, 3, 2}, {8, 3, 3}}
                     : EagerCost();
  }
  if (const auto* norm = std::get_if<HeadNorm>(&kernel); norm != nullptr && is_eager) {
    const Heads& heads = norm->heads;
    EagerCost cost = written_out_norm(heads.tokens() * (heads.query_heads + heads.kv_heads) * heads.head_size,
                                      norm->kind != HeadNormKind::unweighted && is_trained(), scales_in_fp32);
    // Our kernel copies the values too.
    cost.kept_bytes -=
        2.0 * static_cast<double>(heads.kv_heads) / static_cast<double>(heads.query_heads + heads.kv_heads);
    return cost;
  }
  if (auto* attention = std::get_if<Attention>(&kernel)) {
    const Heads& heads = attention->heads;
    // The values are a view, which keeps the keys beside them alive.
    return model.has_latent_attention()
               ? EagerCost{heads.tokens() * heads.query_heads * (heads.head_size - model.rotary_size), 2}
               : masked_attention(*attention, shape, model);
  }
  if (const auto* softmax = std::get_if<CausalSoftmax>(&kernel)) {
    // The scores are scaled and masked in a pass each, and the softmax runs in fp32 unless it has sinks.
    const double kept_bytes = (model.attention_sinks ? 0 : 4) + (caps_logits(model) ? 2 : 0);
    return {softmax->matrices * softmax->sequence * softmax->sequence, kept_bytes, {2, 6, 4}, {4, 5, 4}};
  }
  EagerCost cost = shared_cost(kernel, model, shape);
  // The copy that puts the experts' rows back in order keeps its source.
  cost.kept_bytes += operation.label == "moe_combine" ? 2 : 0;
  return cost;
}

/// torchao keeps a float8 GEMM's input in 16 bits, and casts it again in the backward pass.
void keep_uncast_inputs(Block& block) {
  for (const Operation& cast : block.forward) {
    for (Operation& reader : block.backward) {
      if (cast.label.ends_with(cast_label_ending) && reader.is_weight_gradient &&
          contains(reader.tensors, cast.tensors[1])) {
        std::ranges::replace(reader.tensors, cast.tensors[1], cast.tensors[0]);
      }
    }
  }
}

/// The share of an operation's result that checkpointing by operation saves: attention's, that of the
/// reduce-scatters, and that of every other linear layer, which are the queries, values, gate and second MLP
/// layer.
double saved_share(const Block& block, const Operation& operation) {
  if (const auto* work = std::get_if<GroupCollective>(&operation.work)) {
    return work->collective.kind == CollectiveKind::reduce_scatter || work->group == Group::expert ? 1 : 0;
  }
  if (std::holds_alternative<Attention>(std::get<Kernel>(operation.work))) {
    return 1;
  }
  if (operation.label == "qkv_transform") {
    const auto is_attention = [](const Operation& other) {
      return std::get_if<Attention>(std::get_if<Kernel>(&other.work)) != nullptr;
    };
    const Heads& heads =
        std::get<Attention>(std::get<Kernel>(std::ranges::find_if(block.forward, is_attention)->work)).heads;
    return 1 - static_cast<double>(heads.head_size) / static_cast<double>(heads.group_width());
  }
  const bool is_first = operation.label == "mlp_h_to_4h" || operation.label == "shared_expert.up";
  return is_first ? 0.5 : operation.label == "mlp_4h_to_h" || operation.label == "shared_expert.down" ? 1 : 0;
}

/// The rerun stops at the last operation whose result the backward pass reads.
size_t needed_operations(const Block& block) {
  const Lifetimes lifetimes = lifetimes_of(block);
  const std::vector<TensorId> kept = kept_tensors(block);
  size_t count = block.forward.size();
  while (count > 0 && std::ranges::none_of(lifetimes.forward[count - 1].created,
                                           [&](TensorId id) { return contains(kept, id); })) {
    --count;
  }
  return count;
}

}  // namespace

void adapt_to_transformers(Block& block, const Architecture& model, const BlockKey& key) {
  apply_costs(block, [&](Operation& operation, Kernel& kernel) {
    return transformers_cost(block, operation, kernel, model, key.shape);
  });
}

void adapt_to_torchtitan(Block& block, const Architecture& model, const BlockKey& key) {
  keep_uncast_inputs(block);
  apply_costs(
      block, [&](Operation& /*operation*/, Kernel& kernel) { return shared_cost(kernel, model, key.shape); });
}

void checkpoint_layer(Block& block, const BlockKey& key) {
  const size_t repeated = needed_operations(block);
  repeat_forward(block, 0, repeated, 0);
  const auto keep_until = [&](Operation& from, Operation& until, double bytes) {
    from.held.push_back(add_bytes(block, from, ".checkpoint", bytes));
    until.held.push_back(from.held.back());
  };
  if (key.shape.autocast == Autocast::whole) {
    // The layer's input is in fp32.
    keep_until(block.forward.front(), block.backward.front(),
               static_cast<double>(block.tensors[*block.input].bytes()));
  }
  for (size_t index = 0; index < block.forward.size() && key.shape.recompute.per_op; ++index) {
    Operation& operation = block.forward[index];
    const double share = saved_share(block, operation);
    if (share > 0) {
      const bool is_attention = operation.label == "flash_attention";
      const Tensor& result = block.tensors[is_attention ? operation.tensors[1] : operation.tensors.back()];
      keep_until(operation, block.backward[std::min(index, repeated - 1)],
                 share * static_cast<double>(result.bytes()));
    }
    if (share > 0 && index < repeated) {
      block.backward[index].traffic_ratio *= 1 - share;
      block.backward[index].launches = share < 1 ? 1 : 0;
    }
  }
}

}  // namespace plumbline::inline frameworks
