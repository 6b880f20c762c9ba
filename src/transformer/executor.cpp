#include "transformer/executor.hpp"

#include <algorithm>
#include <utility>

#include "backend/random.hpp"
#include "core/error.hpp"
#include "workload/blocks/blocks.hpp"

namespace plumbline::inline transformer {
namespace {

int64_t size_of(const Communicator* group) { return group != nullptr ? group->size() : 1; }
int64_t rank_in(const Communicator* group) { return group != nullptr ? group->rank() : 0; }

bool share_a_tensor(const Operation& first, const Operation& second) {
  return std::ranges::find_first_of(first.tensors, second.tensors) != first.tensors.end();
}

Communicator* peers_in(Group group, const BlockPeers& peers) {
  switch (group) {
    case Group::tensor: return peers.tensor;
    case Group::context: return peers.context;
    case Group::expert: return peers.expert;
    default: return peers.expert_tensor;
  }
}

void release(const Turnover& turnover, Executor::Activations& live) {
  for (const TensorId id : turnover.released) {
    live.buffers[id] = {};
  }
}

}  // namespace

Executor::Executor(Block block, Device& device, Stream& stream, const BlockPeers& peers, Observer observer)
    : block_(std::move(block)),
      device_(device),
      stream_(stream),
      peers_(peers),
      observer_(std::move(observer)) {
  if (!block_.beyond_executor.empty()) {
    throw Unsupported("{} has memory and time estimates, but cannot be run", block_.beyond_executor);
  }
  for (const Tensor& tensor : block_.tensors) {
    if (tensor.routed == Routed::counts && peers.expert == nullptr && peers.expert_tensor == nullptr) {
      throw Unsupported("the dispatch to experts cannot be run without the experts' ranks");
    }
    // The first such tensor is the one that the all-to-all receives.
    if (tensor.routed == Routed::rows && described_rows_ == 0) {
      described_rows_ = tensor.size(0);
    }
  }
  const Lifetimes lifetimes = lifetimes_of(block_);
  forward_ = prepare(block_.forward, lifetimes.forward);
  backward_ = prepare(block_.backward, lifetimes.backward);
}

std::vector<Executor::PreparedOperation> Executor::prepare(const std::vector<Operation>& operations,
                                                           const std::vector<Turnover>& turnovers) {
  const int64_t tp_rank = rank_in(peers_.tensor);
  std::vector<PreparedOperation> pass(operations.size());
  for (size_t index = 0; index < pass.size(); ++index) {
    const Operation& operation = operations[index];
    PreparedOperation& prepared = pass[index];
    prepared.operation = &operation;
    prepared.turnover = turnovers[index];
    for (const TensorId id : operation.tensors) {
      const Tensor& tensor = block_.tensors[id];
      prepared.follows_routing = prepared.follows_routing || tensor.routed == Routed::rows;
      prepared.has_routed_offsets = prepared.has_routed_offsets || tensor.routed == Routed::offsets;
      if (tensor.shard.parts > 1 && tensor.role == Role::activation && tensor.shard.dimension == 0) {
        prepared.token_offset = tp_rank * tensor.size(0);
      } else if (tensor.shard.parts > 1) {
        prepared.shard = tp_rank;
      }
    }
    if (const auto* attention = std::get_if<Attention>(std::get_if<Kernel>(&operation.work))) {
      // It has the tokens of all context-parallel ranks, and this rank's part of the TP rank's heads.
      const int64_t cp = size_of(peers_.context);
      const int64_t cp_rank = rank_in(peers_.context);
      prepared.token_offset -= cp_rank * attention->heads.tokens() / cp;
      prepared.shard = prepared.shard * cp + cp_rank;
    }
    if (std::holds_alternative<Kernel>(operation.work)) {
      kernel_for(prepared, {.padded_rows = described_rows_});
    } else if (peers_.overlaps && peers_.tensor != nullptr && operation.overlap == Overlap::next) {
      const Operation& next = operations.at(index + 1);
      prepared.runs_beside_next =
          std::holds_alternative<Kernel>(next.work) && !share_a_tensor(operation, next);
    }
  }
  return pass;
}

BlockInstance Executor::instantiate(Parameters& parameters, const std::string& prefix) const {
  BlockInstance instance{prefix};
  for (const Tensor& tensor : block_.tensors) {
    const bool is_state = tensor.role == Role::parameter || tensor.role == Role::parameter_gradient;
    instance.addresses.push_back(is_state ? parameters.address(prefix, tensor) : nullptr);
  }
  return instance;
}

int64_t Executor::routed(int64_t count, const Routing& routing) const {
  return described_rows_ > 0 ? count / described_rows_ * routing.padded_rows : count;
}

PreparedKernel& Executor::kernel_for(PreparedOperation& prepared, const Routing& routing) {
  std::unique_ptr<PreparedKernel>& ready =
      prepared.kernels[prepared.follows_routing ? routing.padded_rows : 0];
  if (!ready) {
    Kernel kernel = std::get<Kernel>(prepared.operation->work);
    std::visit(
        [&](auto& kind) {
          if constexpr (requires { kind.rows; }) {
            kind.rows = prepared.follows_routing ? routed(kind.rows, routing) : kind.rows;
          }
        },
        kernel);
    ready = device_.prepare(kernel);
  }
  return *ready;
}

void Executor::create(TensorId id, Activations& live) {
  const Tensor& tensor = block_.tensors[id];
  const Routing& routing = live.routing;
  const auto upload = [&](const std::vector<int32_t>& values) {
    live.buffers[id] = device_.memory().allocate(std::ssize(values) * element_bytes(DataType::int32));
    device_.upload(stream_, live.buffers[id].data(), values.data(), live.buffers[id].bytes());
  };
  switch (tensor.routed) {
    case Routed::slots_by_expert: return upload(routing.slots_by_expert);
    case Routed::slots_by_rank: return upload(routing.slots_by_rank);
    case Routed::offsets: return upload(routing.offsets);
    default:
      live.buffers[id] = device_.memory().allocate(
          tensor.routed == Routed::rows ? routed(tensor.bytes(), routing) : tensor.bytes());
  }
}

void Executor::gather_operands(const Operation& operation, const BlockInstance& instance,
                               const MicroBatch& batch, const Activations& live) {
  operands_.clear();
  for (const TensorId id : operation.tensors) {
    const Tensor& tensor = block_.tensors[id];
    if (tensor.role == Role::data) {
      operands_.push_back(tensor.name == labels_name ? batch.labels : batch.token_ids);
    } else {
      operands_.push_back(tensor.role == Role::activation ? live.buffers[id].data() : instance.addresses[id]);
    }
  }
}

/// Runs the uneven all-to-all that dispatches tokens to the experts' ranks, or returns them.
void Executor::exchange_rows(const Operation& operation, const Routing& routing) {
  const Tensor& source = block_.tensors[operation.tensors[0]];
  const int64_t row_bytes = source.bytes() / source.size(0);
  const bool returns = source.routed == Routed::rows;
  auto* from = static_cast<std::byte*>(operands_[0]);
  auto* to = static_cast<std::byte*>(operands_[1]);
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < peers_.expert->size(); ++peer) {
    const int64_t sent_bytes = (returns ? routing.received_rows : routing.sent_rows)[peer] * row_bytes;
    const int64_t received_bytes = (returns ? routing.sent_rows : routing.received_rows)[peer] * row_bytes;
    if (peer == peers_.expert->rank()) {
      device_.copy(stream_, to, from, sent_bytes);
    } else {
      transfers.push_back({Transfer::Direction::receive, peer, to, received_bytes});
      transfers.push_back({Transfer::Direction::send, peer, from, sent_bytes});
    }
    from += sent_bytes;
    to += received_bytes;
  }
  peers_.expert->run(stream_, transfers);
}

void Executor::communicate(const PreparedOperation& prepared, Activations& live) {
  const Operation& operation = *prepared.operation;
  auto [collective, group] = std::get<GroupCollective>(operation.work);
  const Buffer& output = live.buffers[operation.tensors[1]];
  Communicator* communicator = peers_in(group, peers_);
  if (communicator == nullptr) {
    const int64_t part_bytes = std::min(live.buffers[operation.tensors[0]].bytes(), output.bytes());
    for (int64_t offset = 0; operands_[0] != operands_[1] && offset < output.bytes(); offset += part_bytes) {
      device_.copy(stream_, output.at(offset), operands_[0], part_bytes);
    }
    return;
  }
  if (collective.kind == CollectiveKind::all_to_all && group != Group::context) {
    return exchange_rows(operation, live.routing);
  }
  collective.elements =
      prepared.follows_routing ? routed(collective.elements, live.routing) : collective.elements;
  communicator->run(stream_, collective, operands_[0], operands_[1]);
  if (block_.tensors[operation.tensors[1]].routed == Routed::counts) {
    std::vector<int32_t> counts(collective.elements);
    device_.download(stream_, counts.data(), output.data(), output.bytes());
    live.routing = plan_routing(counts, {size_of(peers_.expert), size_of(peers_.expert_tensor),
                                         rank_in(peers_.expert), rank_in(peers_.expert_tensor)});
  }
}

void Executor::run_pass(std::span<PreparedOperation> pass, const BlockInstance& instance,
                        const MicroBatch& batch, Activations& live) {
  const uint64_t block_seed = named_seed(batch.seed, instance.prefix);
  const auto observe = [&](const PreparedOperation& prepared, bool only_waits) {
    if (observer_) {
      observer_(*prepared.operation, only_waits);
    }
  };
  std::unique_ptr<Request> request;
  for (size_t index = 0; index < pass.size(); ++index) {
    PreparedOperation& prepared = pass[index];
    const Operation& operation = *prepared.operation;
    observe(prepared, false);
    for (const TensorId id : prepared.turnover.created) {
      create(id, live);
    }
    gather_operands(operation, instance, batch, live);
    if (prepared.runs_beside_next) {
      request = peers_.tensor->start(stream_, std::get<GroupCollective>(operation.work).collective,
                                     operands_[0], operands_[1]);
      continue;
    }
    if (prepared.kernels.empty()) {
      communicate(prepared, live);
    } else {
      kernel_for(prepared, live.routing)
          .run(stream_, operands_,
               {.seed = named_seed(block_seed, operation.mask_name),
                .first_token = batch.first_token + prepared.token_offset,
                .shard = prepared.shard,
                .gradient_scale = batch.gradient_scale,
                .host_offsets = prepared.has_routed_offsets ? live.routing.offsets.data() : nullptr});
    }
    if (request) {
      observe(pass[index - 1], true);
      std::exchange(request, nullptr)->join(stream_);
      release(pass[index - 1].turnover, live);
    }
    release(prepared.turnover, live);
  }
}

Buffer Executor::forward(const BlockInstance& instance, const MicroBatch& batch, Buffer input,
                         Activations& kept) {
  kept.buffers.resize(block_.tensors.size());
  if (block_.input) {
    kept.buffers[*block_.input] = std::move(input);
  }
  run_pass(forward_, instance, batch, kept);
  return std::move(kept.buffers[block_.output]);
}

Buffer Executor::backward(const BlockInstance& instance, const MicroBatch& batch, Buffer output_gradient,
                          Activations& kept) {
  if (block_.output_gradient && !backward_.empty()) {
    kept.buffers[*block_.output_gradient] = std::move(output_gradient);
  }
  run_pass(std::span(backward_).first(backward_.size() - block_.delayed), instance, batch, kept);
  return block_.input_gradient ? std::move(kept.buffers[*block_.input_gradient]) : Buffer();
}

void Executor::weight_gradients(const BlockInstance& instance, const MicroBatch& batch, Activations& kept) {
  run_pass(std::span(backward_).last(block_.delayed), instance, batch, kept);
}

}  // namespace plumbline::inline transformer
