#include "workload/blocks/block_builder.hpp"

#include <algorithm>
#include <memory>

#include "core/counts.hpp"
#include "workload/blocks/blocks.hpp"

namespace plumbline::inline workload {

int64_t BlockShape::ranks(Group group) const {
  switch (group) {
    case Group::tensor: return tp;
    case Group::context: return cp;
    case Group::expert: return ep;
    case Group::expert_tensor: return expert_tp();
    default: return 1;
  }
}

TensorId BlockBuilder::add(Tensor tensor) {
  tensor.module = module_;
  block_.tensors.push_back(std::move(tensor));
  return block_.tensors.size() - 1;
}

void BlockBuilder::mark_routed_rows(TensorId first, TensorId last) {
  for (TensorId id = first; id <= last; ++id) {
    if (block_.tensors[id].role == Role::activation) {
      block_.tensors[id].routed = Routed::rows;
    }
  }
}

TensorId BlockBuilder::activation(std::string name, std::vector<int64_t> global_shape, Shard shard) {
  return add({std::move(name), shape_.precision, Role::activation, std::move(global_shape), shard});
}

TensorId BlockBuilder::activation_like(TensorId other, std::string name) {
  Tensor like = tensor(other);
  like.name = std::move(name);
  return add(std::move(like));
}

TensorId BlockBuilder::token_rows(std::string name, int64_t columns) {
  return activation(std::move(name), {shape_.tokens(), columns},
                    {0, shape_.sequence_parallel ? shape_.tp : 1});
}

bool BlockBuilder::freezes(const std::string& name) const {
  const FineTuning& tuning = shape_.fine_tuning;
  if (shape_.layer.is_frozen || tuning.has_lora()) {
    return !name.starts_with(saved_table_prefix);
  }
  const FrozenModules& frozen = tuning.frozen;
  switch (module_) {
    case Module::embedding: return frozen.embedding;
    case Module::attention: return frozen.attention;
    case Module::mlp:
    case Module::shared_expert: return frozen.mlp;
    case Module::router: return frozen.router;
    case Module::experts: return frozen.experts;
    // The last norm belongs to this module too.
    case Module::head: return frozen.head && (name == embedding_weight_name || name.starts_with("logits."));
    default: return false;
  }
}

TensorId BlockBuilder::parameter(std::string name, std::vector<int64_t> global_shape, Shard shard,
                                 float initial_mean, float initial_deviation) {
  const TensorId gradient =
      add({name + ".gradient", DataType::fp32, Role::parameter_gradient, global_shape, shard});
  const TensorId id = add({std::move(name), shape_.precision, Role::parameter, std::move(global_shape), shard,
                           initial_mean, initial_deviation});
  set_gradient(id, gradient);
  block_.tensors[id].is_frozen = block_.tensors[gradient].is_frozen = freezes(block_.tensors[id].name);
  return id;
}

TensorId BlockBuilder::adapter(std::string name, std::vector<int64_t> global_shape, Shard shard,
                               float initial_deviation, bool sees_all) {
  const TensorId id = parameter(std::move(name), std::move(global_shape), shard, 0, initial_deviation);
  for (const TensorId each : {id, gradient(id)}) {
    block_.tensors[each].is_frozen = false;
    block_.tensors[each].is_adapter = true;
  }
  block_.tensors[id].is_shared_by_heads = !sees_all && shard.parts == 1 && module_ != Module::experts;
  return id;
}

TensorId BlockBuilder::weight_shared_by_heads(std::string name, int64_t size) {
  const TensorId id = parameter(std::move(name), {size}, {}, 1, 0);
  block_.tensors[id].is_shared_by_heads = true;
  return id;
}

void BlockBuilder::run(const std::string& label, const Kernel& kernel,
                       const std::vector<std::optional<TensorId>>& operands, const std::string& mask_name) {
  Operation operation{.label = label, .work = kernel, .mask_name = mask_name, .module = module_};
  for (const auto& operand : operands) {
    if (operand) {
      operation.tensors.push_back(*operand);
    }
  }
  current_pass().push_back(std::move(operation));
}

void BlockBuilder::run_in_backward(const std::string& label, const Kernel& kernel,
                                   const std::vector<BackwardOperand>& operands,
                                   const std::string& mask_name) {
  on_backward([=, this] {
    std::vector<std::optional<TensorId>> tensors;
    tensors.reserve(operands.size());
    for (const auto& [id, is_gradient] : operands) {
      tensors.emplace_back(!is_gradient ? id : (gradients_.contains(id) ? gradient(id) : new_gradient(id)));
    }
    run(label, kernel, tensors, mask_name);
  });
}

void BlockBuilder::run_weight_gradient(const std::string& label, const Kernel& kernel,
                                       std::vector<TensorId> operands) {
  block_.backward.push_back({.label = label + ".weight_gradient",
                             .work = kernel,
                             .tensors = std::move(operands),
                             .is_weight_gradient = true,
                             .module = module_});
}

void BlockBuilder::communicate(const std::string& label, const Communication& how, TensorId from,
                               TensorId to) {
  communicate_elements(label, how, from, to,
                       std::max(block_.tensors[from].elements(), block_.tensors[to].elements()));
}

void BlockBuilder::communicate_elements(const std::string& label, const Communication& how, TensorId from,
                                        TensorId to, int64_t elements) {
  const int64_t ranks = shape_.ranks(how.group);
  if (ranks == 1) {
    return;
  }
  const Collective collective{how.kind, block_.tensors[from].type,
                              is_divided(how.kind) ? round_up(elements, ranks) : elements, how.reduction};
  current_pass().push_back({.label = label,
                            .work = GroupCollective{collective, how.group},
                            .tensors = {from, to},
                            .overlap = how.overlap,
                            .module = module_});
}

void BlockBuilder::hold(const std::vector<TensorId>& tensors) {
  std::vector<TensorId>& held = current_pass().back().held;
  held.insert(held.end(), tensors.begin(), tensors.end());
}

TensorId BlockBuilder::recompute_if(bool chosen, Dropped dropped, const std::function<TensorId()>& part) {
  if (!chosen || in_recomputed_part_) {
    return part();
  }
  const size_t first = block_.forward.size();
  const size_t last_step = backward_steps_.size();
  backward_steps_.emplace_back();
  in_recomputed_part_ = true;
  const TensorId output = part();
  in_recomputed_part_ = false;

  // Steps are taken in reverse: one marks where the part's backward operations start, and one follows them.
  const auto start = std::make_shared<size_t>();
  on_backward([this, start] { *start = block_.backward.size(); });
  backward_steps_[last_step].second = [this, start, first, dropped, end = block_.forward.size()] {
    const size_t needed = dropped == Dropped::inside ? *start : first_backward_use(block_, first, end);
    repeat_forward(block_, first, end, std::min(*start, needed));
  };
  return output;
}

TensorId BlockBuilder::include(const Block& part, std::optional<TensorId> input,
                               const std::string& name_prefix, const std::string& label_prefix,
                               bool is_frozen) {
  std::vector<TensorId> ids(part.tensors.size());
  for (TensorId id = 0; id < ids.size(); ++id) {
    Tensor own = part.tensors[id];
    own.name.insert(0, name_prefix);
    own.is_frozen = own.role == Role::parameter && (own.is_frozen || is_frozen);
    if (id == part.input) {
      ids[id] = input.value();
    } else if (!is_frozen || own.role != Role::parameter_gradient) {
      ids[id] = add(std::move(own));
    }
  }
  const auto append = [this, label_prefix](const std::vector<Operation>& pass,
                                           const std::vector<TensorId>& new_ids) {
    for (Operation operation : pass) {
      operation.label.insert(0, label_prefix);
      operation.module = module_;
      for (std::vector<TensorId>* list : {&operation.tensors, &operation.held}) {
        std::ranges::transform(*list, list->begin(), [&](TensorId id) { return new_ids[id]; });
      }
      current_pass().push_back(std::move(operation));
    }
  };
  append(part.forward, ids);
  if (!is_frozen) {
    on_backward([=, this]() mutable {
      ids[part.output_gradient.value()] = gradient(ids[part.output]);
      append(part.backward, ids);
      if (part.input_gradient) {
        add_gradient(label_prefix + part.name, *input, ids[*part.input_gradient]);
      }
    });
  }
  return ids[part.output];
}

std::optional<TensorId> BlockBuilder::gradient_if_any(std::optional<TensorId> of) const {
  return of && gradients_.contains(*of) ? std::optional(gradient(*of)) : std::nullopt;
}

TensorId BlockBuilder::new_gradient(TensorId of) {
  return gradients_[of] = activation_like(of, tensor(of).name + ".gradient");
}

void BlockBuilder::add_gradient(const std::string& label, TensorId of, TensorId term) {
  const std::optional<TensorId> earlier = gradient_if_any(of);
  if (!earlier) {
    set_gradient(of, term);
    return;
  }
  const Tensor rows = tensor(of);
  run(label + ".gradient_sum",
      Dropout{.type = rows.type, .rows = rows.size(0), .columns = rows.size(1), .residual = true},
      {term, earlier, new_gradient(of)});
}

/// A kernel that also makes an input's gradient stays, and writes the frozen weight's to scratch memory.
void BlockBuilder::drop_frozen_gradients() {
  const bool trains_any = std::ranges::any_of(
      block_.tensors, [](const Tensor& each) { return each.role == Role::parameter && !each.is_frozen; });
  if (shape_.layer.is_frozen || (!block_.input && !trains_any)) {
    block_.backward.clear();
    block_.input_gradient.reset();
  }
  std::erase_if(block_.backward, [&](const Operation& operation) {
    const auto* kernel = std::get_if<Kernel>(&operation.work);
    const bool makes_only_that =
        operation.is_weight_gradient || std::get_if<BiasGradient>(kernel) != nullptr ||
        std::get_if<Embedding>(kernel) != nullptr || std::get_if<AddPositions>(kernel) != nullptr;
    return makes_only_that && block_.tensors[operation.tensors.back()].is_frozen;
  });
}

Block BlockBuilder::finish(std::optional<TensorId> input, TensorId output, Ending ending) {
  block_.input = input;
  block_.output = output;
  if (ending == Ending::activations) {
    block_.output_gradient = new_gradient(output);
  }
  writing_backward_ = true;
  std::for_each(backward_steps_.rbegin(), backward_steps_.rend(), [this](const auto& step) {
    module_ = step.first;
    step.second();
  });
  block_.input_gradient = gradient_if_any(input);
  drop_frozen_gradients();
  return std::move(block_);
}

}  // namespace plumbline::inline workload
