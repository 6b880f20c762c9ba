#include <algorithm>
#include <cmath>
#include <optional>

#include "core/counts.hpp"
#include "workload/architecture/token_copies.hpp"
#include "workload/blocks/modules/adapters.hpp"
#include "workload/blocks/modules/modules.hpp"

namespace plumbline::inline workload {
namespace {

/// Token rows of each token's experts, and of their weights.
struct Choices {
  TensorId experts;
  TensorId weights;
};

/// Where each choice lies once they are sorted by expert.
struct Order {
  TensorId slots;
  TensorId offsets;
  int64_t rows;
  int64_t top_k;
};

/// `route` gives the router's settings; its type and rows follow from x.
Choices choose_experts(BlockBuilder& builder, TensorId x, const std::string& name, const std::string& label,
                       Route route) {
  const BlockShape& shape = builder.shape();
  const TensorId logits = replicated_linear(
      builder, x,
      {name, label, route.experts, false, 1, name == "router" ? Projection::router : Projection::shared_gate},
      shape.wide_gemm_type());
  const Tensor scores = builder.tensor(logits);
  route.type = scores.type;
  route.rows = scores.size(0);
  const std::vector<int64_t> sizes{scores.global_shape[0], route.top_k};
  const Choices choices{
      builder.add({name + ".choices", DataType::int32, Role::activation, sizes, scores.shard}),
      builder.add({name + ".weights", DataType::fp32, Role::activation, sizes, scores.shard})};
  builder.run_both(label + ".top_k", route, {logits, choices.experts, choices.weights},
                   {logits, choices.experts, gradient_of(choices.weights), gradient_of(logits)});
  return choices;
}

Order sort_choices(BlockBuilder& builder, TensorId choices, int64_t experts, const std::string& label) {
  const Tensor chosen = builder.tensor(choices);
  const Order order{builder.activation_like(choices, chosen.name + ".slots"),
                    builder.add({chosen.name + ".offsets", DataType::int32, Role::activation, {experts + 1}}),
                    chosen.size(0), chosen.size(1)};
  builder.run(label, SortByExpert{order.rows, experts, order.top_k}, {choices, order.slots, order.offsets});
  return order;
}

enum class Rows { own, of_all_ranks };

/// The result has a row for each choice, unless a capacity makes that `limited_rows`.
TensorId permute(BlockBuilder& builder, TensorId x, const Order& order, const std::string& label,
                 Rows rows = Rows::own, std::optional<int64_t> limited_rows = std::nullopt) {
  const Permute kernel{.type = builder.shape().precision,
                       .rows = order.rows,
                       .columns = builder.tensor(x).size(1),
                       .top_k = order.top_k};
  const TensorId y =
      builder.activation("experts.input", {limited_rows.value_or(order.rows * order.top_k), kernel.columns});
  const TensorId source = rows == Rows::own ? x : gather_tokens(builder, x, label);
  builder.run(label, kernel, {source, order.slots, y});
  builder.on_backward([=, &builder] {
    const TensorId d_x = builder.activation_like(source, "experts.input_gradient");
    builder.run(label, backward_of(kernel), {order.slots, builder.gradient(y), d_x});
    builder.add_gradient(label, x, rows == Rows::own ? d_x : reduce_to_token_rows(builder, d_x, label));
  });
  return y;
}

enum class ExpertGemm { up, down };

void multiply_by_expert(BlockBuilder& builder, ExpertGemm which, TensorId offsets, TensorId x,
                        TensorId weight, TensorId y) {
  const std::string label = which == ExpertGemm::up ? "moe_experts.up" : "moe_experts.down";
  // Only the tensors between the two GEMMs come out of a fused one.
  const auto quantised_in = [which, fuses = builder.shape().fuses_experts()](ExpertGemm reader) {
    return fuses && which == reader ? Quantised::by_its_gemm : Quantised::apart;
  };
  const int64_t rows = builder.tensor(x).size(0);
  const int64_t groups = builder.tensor(weight).size(0);
  const GroupedGemm forward{.type = builder.shape().gemm_type(),
                            .groups = groups,
                            .rows = rows,
                            .inputs = builder.tensor(x).elements() / rows,
                            .outputs = builder.tensor(y).elements() / rows,
                            .imbalance = builder.shape().expert_imbalance};
  const TensorId operand = as_operand(builder, x, forward.type, label, quantised_in(ExpertGemm::down));
  if (!builder.trains(weight) && forward.type == DataType::fp8) {
    builder.mark_narrow(weight);
  }
  ExpertAdapters adapters(builder, label, forward, weight, which == ExpertGemm::up);
  adapters.merge();
  builder.run(label, forward, {operand, weight, offsets, y});
  adapters.forward(x, offsets, y);
  builder.on_backward([=, &builder] {
    const TensorId d_y =
        as_operand(builder, builder.gradient(y), forward.type, label, quantised_in(ExpertGemm::up));
    GroupedGemm backward = forward;
    backward.product = GemmRole::input_gradient;
    builder.run(label + ".input_gradient", backward, {d_y, weight, offsets, builder.new_gradient(x)});
    adapters.backward(x, offsets, builder.gradient(y), builder.gradient(x));
    backward.product = GemmRole::weight_gradient;
    builder.run_weight_gradient(label, backward, {d_y, operand, offsets, builder.gradient(weight)});
  });
}

/// Megatron-LM clamps the two halves of gpt-oss's gate and joins them again before its fused kernel, which
/// keeps that copy. Backward, autograd masks each half, pads it to the whole width and adds the two.
TensorId clamp_gate(BlockBuilder& builder, TensorId up) {
  const TensorId clamped = builder.activation_like(up, "experts_up.clamped");
  copy_rows(builder, "moe_experts.clamp", up, clamped);
  builder.scale_traffic(2);
  builder.on_backward([=, &builder] {
    copy_rows(builder, "moe_experts.clamp", builder.gradient(clamped), builder.new_gradient(up));
    builder.scale_traffic(3.75);
    builder.hold({up});
  });
  return clamped;
}

TensorId activate_experts(BlockBuilder& builder, TensorId up, const Architecture& model) {
  if (model.gate_limit > 0 && builder.shape().library->has_all_to_all_dispatcher &&
      !builder.shape().fuses_experts()) {
    up = clamp_gate(builder, up);
  }
  const TensorId activated = activate(
      builder, up, model,
      {.name = "experts_up", .label_prefix = "moe_experts.", .is_fused = builder.shape().fuses_experts()});
  if (builder.shape().library->has_all_to_all_dispatcher && !model.gated_mlp) {
    // Only gated activations are fused with the router's weights; the others keep their unweighted result
    // too.
    const TensorId unweighted = builder.activation_like(activated, "experts_up.unweighted");
    builder.hold({unweighted});
    builder.on_backward([=, &builder] { builder.hold({unweighted}); });
  }
  return activated;
}

/// Megatron-LM's grouped GEMM adds the first bias itself. The second is scaled by the router's weights, added
/// and joined again in a pass each, and each bias has a pass for its gradient. DeepEP and HybridEP
/// give those weights in fp32, which widens the sum.
void add_expert_biases(BlockBuilder& builder, TensorId up, TensorId down) {
  const bool is_wide = builder.shape().dispatcher != Dispatcher::all_to_all;
  copy_rows(builder, "moe_experts.bias", down, down);
  builder.scale_traffic(is_wide ? 7 : 3);
  builder.on_backward([=, &builder] {
    copy_rows(builder, "moe_experts.bias", builder.gradient(down), builder.gradient(down));
    const double up_share = static_cast<double>(builder.tensor(up).elements()) /
                            static_cast<double>(builder.tensor(down).elements());
    // A sum only reads, so it is half of a copy.
    builder.scale_traffic((is_wide ? 10 : 4) + up_share / 2);
  });
}

/// Runs this rank's experts, each split in `parts`, on rows that are sorted by expert. The result is one term
/// of their outputs.
TensorId run_experts(BlockBuilder& builder, TensorId x, TensorId offsets, const Architecture& model,
                     int64_t parts) {
  const BlockShape& shape = builder.shape();
  const int64_t count = model.experts.count / shape.ep;
  const int64_t width = model.experts.width;
  const int64_t sections = model.gated_mlp ? 2 : 1;
  const Shard by_width{2, parts};
  const int64_t rows = builder.tensor(x).size(0);
  if (experts_have_bias(model)) {
    builder.parameter("experts_up.bias", {count, sections, width}, by_width, 0, 0);
    builder.parameter("experts_down.bias", {count, model.routed_width()}, {}, 0, 0);
  }
  const TensorId up = builder.activation("experts_up.output", {rows, sections, width}, by_width);
  multiply_by_expert(builder, ExpertGemm::up, offsets, x,
                     builder.parameter("experts_up.weight", {count, sections, width, model.routed_width()},
                                       by_width, 0, weight_deviation),
                     up);
  const TensorId activated = builder.recompute_if(shape.recompute.moe_act, Dropped::output_too,
                                                  [&] { return activate_experts(builder, up, model); });
  const TensorId down = builder.activation("experts_down.output", {rows, model.routed_width()});
  multiply_by_expert(builder, ExpertGemm::down, offsets, activated,
                     builder.parameter("experts_down.weight", {count, model.routed_width(), width}, by_width,
                                       0, weight_deviation),
                     down);
  if (experts_have_bias(model) && shape.library->has_all_to_all_dispatcher && !shape.fuses_experts()) {
    add_expert_biases(builder, up, down);
  }
  return down;
}

/// Megatron-LM weights the experts' activations and not their outputs, so it does not keep x.
void combine(BlockBuilder& builder, const std::string& label, const Order& order, TensorId x,
             TensorId weights, TensorId y, bool keeps_x = true) {
  const Combine kernel{.type = builder.shape().precision,
                       .rows = order.rows,
                       .columns = builder.tensor(x).size(1),
                       .top_k = order.top_k};
  builder.run_both(label, kernel, {x, order.slots, weights, y},
                   {keeps_x ? BackwardOperand(x) : gradient_of(x), order.slots, weights, gradient_of(y),
                    gradient_of(x), gradient_of(weights)});
}

/// Every TP rank runs its part of every expert on all tokens.
TensorId run_in_place(BlockBuilder& builder, TensorId x, const Choices& choices, const Architecture& model) {
  const Order order = sort_choices(builder, gather_tokens(builder, choices.experts, "moe_permute"),
                                   model.experts.count, "moe_permute.sort");
  builder.enter(Module::experts);
  const TensorId sorted = permute(builder, x, order, "moe_permute", Rows::of_all_ranks);
  const TensorId outputs = run_experts(builder, sorted, order.offsets, model, builder.shape().tp);
  const TensorId weights = gather_tokens(builder, choices.weights, "moe_combine");
  builder.on_backward([=, &builder] {
    builder.set_gradient(choices.weights,
                         reduce_to_token_rows(builder, builder.gradient(weights), "moe_combine"));
  });
  const TensorId partial = builder.activation("experts.output", {order.rows, model.routed_width()});
  combine(builder, "moe_combine", order, outputs, weights, partial);
  return sum_over_ranks(builder, partial, "moe_combine");
}

/// The orders of the rows that arrive at a rank: expert by expert, and back to rank by rank.
struct Arrivals {
  Order by_expert;
  Order by_rank;
};

/// Every rank learns how many tokens each sends to each expert. Megatron-LM's blocks leave this small
/// exchange out, and the sender's own order stands for the others.
Arrivals exchange_counts(BlockBuilder& builder, const Order& sent, int64_t pooled, int64_t experts) {
  const BlockShape& shape = builder.shape();
  if (shape.library->has_all_to_all_dispatcher || shape.ep * shape.expert_tp() == 1) {
    const Order same{sent.slots, sent.offsets, pooled, 1};
    return {same, same};
  }
  const auto integers = [&](const char* name, int64_t count, Routed routed) {
    return builder.add({.name = name, .type = DataType::int32, .global_shape = {count}, .routed = routed});
  };
  TensorId counts = sent.offsets;
  for (const Group group : {Group::expert, Group::expert_tensor}) {
    if (shape.ranks(group) > 1) {
      const bool is_whole = group == Group::expert_tensor || shape.expert_tp() == 1;
      const TensorId gathered =
          integers("experts.counts", builder.tensor(counts).elements() * shape.ranks(group),
                   is_whole ? Routed::counts : Routed::no);
      builder.communicate("moe_dispatch.counts", {CollectiveKind::all_gather, group}, counts, gathered);
      counts = gathered;
    }
  }
  const TensorId offsets = integers("experts.offsets", experts / shape.ep + 1, Routed::offsets);
  return {{integers("experts.by_expert", pooled, Routed::slots_by_expert), offsets, pooled, 1},
          {integers("experts.by_rank", pooled, Routed::slots_by_rank), offsets, pooled, 1}};
}

/// The rows that the busiest rank's experts work on, if every rank sends `sent`.
int64_t received_rows(const BlockShape& shape, const Experts& experts, int64_t sent) {
  const double share = shape.pads_experts ? shape.routing_imbalance
                                          : std::min<double>(shape.routing_imbalance,
                                                             most_routing_imbalance(experts, shape.ep));
  return static_cast<int64_t>(std::ceil(static_cast<double>(sent) * share));
}

/// DeepEP and HybridEP send a token once to each rank that has any of its experts, and copy it for those
/// experts there. So nothing is permuted before the exchange. Every ETP rank gets its own copy.
TensorId dispatch_once(BlockBuilder& builder, TensorId x, const Choices& choices, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  builder.beyond_executor("DeepEP and HybridEP");
  const Order order = sort_choices(builder, choices.experts, model.experts.count, "moe_permute.sort");
  builder.enter(Module::experts);
  const int64_t received = received_rows(shape, model.experts, checked_product({order.rows, order.top_k}));
  const int64_t pooled = checked_product({received, shape.expert_tp()});
  const int64_t width = model.routed_width();
  const double copy_share = copies_of_a_token(model.experts, shape.ep) / static_cast<double>(order.top_k);
  const Group group = shape.ep > 1 ? Group::expert : Group::expert_tensor;
  const auto exchange = [&builder, group, pooled, width](const char* label, TensorId from, TensorId to) {
    builder.communicate_elements(label, {CollectiveKind::all_to_all, group}, from, to,
                                 checked_product({pooled, width}));
  };
  const auto copy = [=, &builder](TensorId from, TensorId to) {
    builder.run("moe_permute.by_expert",
                Permute{.type = builder.shape().precision, .rows = pooled, .columns = width, .top_k = 1},
                {from, order.slots, to});
    builder.scale_traffic((1 + copy_share) / 2);
  };
  const auto arrived = [=, &builder] {
    const auto rows = static_cast<int64_t>(std::ceil(static_cast<double>(pooled) * copy_share));
    return builder.activation("experts.arrived", {rows, width});
  };
  // Each direction's backward pass is the other direction.
  const auto send = [=](const char* label, TensorId tokens, TensorId by_expert) {
    const TensorId by_rank = arrived();
    exchange(label, tokens, by_rank);
    copy(by_rank, by_expert);
  };
  const auto send_back = [=](const char* label, TensorId by_expert, TensorId tokens) {
    const TensorId by_rank = arrived();
    copy(by_expert, by_rank);
    exchange(label, by_rank, tokens);
  };
  const TensorId inputs = builder.activation("experts.input", {pooled, model.routed_width()});
  send("moe_dispatch", x, inputs);
  builder.on_backward([=, &builder] {
    const TensorId d_x = builder.activation_like(x, "experts.input_gradient");
    send_back("moe_dispatch", builder.gradient(inputs), d_x);
    builder.add_gradient("moe_dispatch", x, d_x);
  });
  const TensorId outputs = run_experts(builder, inputs, order.offsets, model, shape.expert_tp());
  const TensorId mixed = builder.token_rows("experts.output", model.routed_width());
  send_back("moe_combine", outputs, mixed);
  builder.on_backward([=, &builder] {
    send("moe_combine", builder.gradient(mixed), builder.new_gradient(outputs));
    builder.hold({choices.weights, builder.new_gradient(choices.weights)});
  });
  return mixed;
}

/// Megatron-LM's all-to-all dispatcher: each rank sends its own tokens to their experts' ranks, and those
/// that split an expert pool what they received.
TensorId dispatch(BlockBuilder& builder, TensorId x, const Choices& choices, const Architecture& model) {
  const BlockShape& shape = builder.shape();
  const bool is_megatrons = shape.library->has_all_to_all_dispatcher;
  const bool moves = shape.ep * shape.expert_tp() > 1;
  const Order order = sort_choices(builder, choices.experts, model.experts.count, "moe_permute.sort");
  builder.enter(Module::experts);
  const int64_t chosen = checked_product({order.rows, order.top_k});
  const int64_t received = received_rows(shape, model.experts, chosen);
  // Tokens are dropped and padded before they are sent.
  const int64_t sent = shape.pads_experts ? received : std::min(chosen, received);
  const int64_t pooled = checked_product({received, shape.expert_tp()});
  const Arrivals arrivals = exchange_counts(builder, order, pooled, model.experts.count);
  const auto move = [&](TensorId from, int64_t rows, const Move& how) {
    return shape.ranks(how.group) == 1
               ? from
               : move_to(builder, from, builder.activation("experts.input", {rows, model.routed_width()}),
                         how);
  };
  // Rows arrive grouped by rank, and the GEMMs need them grouped by expert. Our executor gathers padded
  // parts, which leaves gaps even with a single local expert.
  const bool is_mixed = (moves && model.experts.count > shape.ep) || (!is_megatrons && shape.expert_tp() > 1);
  const auto sort_again = [&](TensorId rows, const Order& wanted) {
    return is_mixed ? permute(builder, rows, wanted, "moe_permute.by_expert") : rows;
  };
  using enum CollectiveKind;
  const TensorId outgoing = permute(builder, x, order, "moe_permute", Rows::own, sent);
  const TensorId incoming = move(outgoing, received, {"moe_dispatch", Group::expert, all_to_all, all_to_all});
  TensorId y = move(incoming, pooled, {"moe_dispatch", Group::expert_tensor, all_gather, reduce_scatter});
  const TensorId outputs = run_experts(builder, sort_again(y, arrivals.by_expert), arrivals.by_expert.offsets,
                                       model, shape.expert_tp());
  y = move(sort_again(outputs, arrivals.by_rank), received,
           {"moe_combine", Group::expert_tensor, reduce_scatter, all_gather});
  if (is_megatrons) {
    builder.beyond_executor("Megatron-LM's dispatch to experts");
    // Python's variables keep these rows alive, here and below, though nothing reads them again.
    builder.hold({outputs});
  } else if (shape.ep > 1) {
    builder.mark_routed_rows(incoming, y);
  }
  y = move(y, sent, {"moe_combine", Group::expert, all_to_all, all_to_all});
  const TensorId mixed = builder.token_rows("experts.output", model.routed_width());
  combine(builder, "moe_combine", order, y, choices.weights, mixed, !is_megatrons);
  if (is_megatrons) {
    builder.hold({outgoing, incoming});
  }
  return mixed;
}

TensorId shared_expert(BlockBuilder& builder, TensorId x, const Architecture& model) {
  builder.enter(Module::shared_expert);
  TensorId y = column_parallel_linear(
      builder, x, up_linear("shared_up", "shared_expert.up", model.experts.shared_width, model));
  y = activate(builder, y, model, {.name = "shared_up", .label_prefix = "shared_expert."});
  y = row_parallel_linear(builder, y, down_linear("shared_down", "shared_expert.down", model));
  if (!model.experts.shared_gate) {
    return y;
  }
  // A sigmoid gate is a router with one expert.
  const Choices gate =
      choose_experts(builder, x, "shared_gate", "shared_expert.gate", {.score = RouterScore::sigmoid});
  const TensorId gated = builder.activation_like(y, "shared_gate.gated");
  combine(builder, "shared_expert.gate.scale",
          sort_choices(builder, gate.experts, 1, "shared_expert.gate.sort"), y, gate.weights, gated);
  return gated;
}

}  // namespace

TensorId mix_experts(BlockBuilder& builder, TensorId x, const Architecture& model,
                     std::optional<TensorId> router_rows) {
  const BlockShape& shape = builder.shape();
  const Experts& experts = model.experts;
  builder.enter(Module::router);
  if (experts_have_bias(model)) {
    builder.parameter("router.bias", {experts.count}, {}, 0, 0);
  }
  const Choices choices = choose_experts(builder, router_rows.value_or(x), "router", "moe_router",
                                         {.experts = experts.count,
                                          .top_k = experts.top_k,
                                          .score = experts.score,
                                          .normalize = experts.normalize,
                                          .scale = experts.scale});
  const bool in_place =
      shape.library->runs_local_experts_in_place && shape.ep == 1 && shape.expert_tp() == shape.tp;
  const auto reach_experts = shape.dispatcher == Dispatcher::all_to_all ? dispatch : dispatch_once;
  const auto project = [&](TensorId rows, const Linear& linear) {
    if (experts.latent_size == 0) {
      return rows;
    }
    // These weights are not the experts', as every rank has them.
    builder.enter(Module::router);
    return replicated_linear(builder, rows, linear, shape.gemm_type());
  };
  TensorId routed = project(x, {"latent_down", "moe_latent.down", experts.latent_size});
  routed = (in_place ? run_in_place : reach_experts)(builder, routed, choices, model);
  routed = project(routed, {"latent_up", "moe_latent.up", model.hidden});
  if (experts.shared_width == 0) {
    return routed;
  }
  const TensorId shared = builder.recompute_if(shape.recompute.shared_experts, Dropped::inside,
                                               [&] { return shared_expert(builder, x, model); });
  return dropout_add(builder, shared, {.name = "shared", .label = "shared_expert.add", .residual = routed});
}

}  // namespace plumbline::inline workload
