#include "training/flat_parameters.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "backend/random.hpp"
#include "core/counts.hpp"
#include "workload/blocks/blocks.hpp"

namespace plumbline::inline training {
namespace {

constexpr std::string_view gradient_suffix = ".gradient";

enum class Region { partial, identical, embedding, own };

Region region_of(const CountedBlock& block, TensorId id) {
  const Tensor& tensor = block.tensors[id];
  const BlockShape& shape = block.key.shape;
  if (shape.tp > 1 && tensor.shard.parts == 1 && tensor.module != Module::experts) {
    // A rank saw only its own tokens, or only its own heads.
    return shape.sequence_parallel || tensor.is_shared_by_heads ? Region::partial : Region::identical;
  }
  return tensor.name == embedding_weight_name ? Region::embedding : Region::own;
}

size_t pool_of(const Tensor& tensor) {
  return (tensor.module == Module::experts ? 1 : 0) + (tensor.is_frozen ? 2 : 0);
}

int64_t unread_gradient_bytes(const std::vector<BlockUse>& uses) {
  int64_t bytes = 0;
  for (const BlockUse& use : uses) {
    for (const Operation& operation : use.block->backward) {
      for (const TensorId id : operation.tensors) {
        const Tensor& tensor = use.block->tensors[id];
        bytes =
            std::max(bytes, tensor.role == Role::parameter_gradient && tensor.is_frozen ? tensor.bytes() : 0);
      }
    }
  }
  return bytes;
}

}  // namespace

std::vector<BlockUse> block_uses(const Step& step, int64_t stage) {
  std::vector<BlockUse> uses;
  int64_t layer = 0;
  const PipelineShape shape = step.pipeline();
  for (int64_t number = 0; number < shape.model_chunks(); ++number) {
    const auto [owner, chunk] = shape.place_of(number);
    for (const RepeatedBlock& repeated : step.stages[owner].chunks[chunk].blocks) {
      const bool is_layer = repeated.block->key.kind == BlockKind::layer;
      for (int64_t repeat = 0; owner == stage && repeat < repeated.repeats; ++repeat) {
        uses.push_back(
            {repeated.block.get(), is_layer ? fmt::format("layers.{}.", layer + repeat) : "", chunk});
      }
      layer += is_layer ? repeated.repeats : 0;
    }
  }
  return uses;
}

FlatParameters::FlatParameters(const std::vector<BlockUse>& uses, DataType type, Sharding sharding,
                               uint64_t seed, const LayoutGroups& groups, Device& device, Stream& stream)
    : type_(type) {
  for (size_t index = 0; index < pools_.size(); ++index) {
    Pool& pool = pools_.at(index);
    pool.group = index % 2 == 0 ? Group::data : Group::expert_data;
    pool.is_frozen = index >= 2;
    pool.shards = sharding == Sharding::weights ? groups.size_of(pool.group) : 1;
  }
  lay_out(uses, groups);
  const auto zeros = [&](int64_t bytes) {
    Buffer buffer = device.memory().allocate(bytes);
    device.fill_bytes(stream, buffer.data(), 0, buffer.bytes());
    return buffer;
  };
  for (Pool& pool : pools_) {
    pool.weights = zeros(pool.elements * element_bytes(type));
    pool.gradients = zeros(pool.is_frozen ? 0 : pool.elements * element_bytes(DataType::fp32));
  }
  unread_gradients_ = zeros(unread_gradient_bytes(uses));
  fill(seed, groups, device, stream);
}

void FlatParameters::fill(uint64_t seed, const LayoutGroups& groups, Device& device, Stream& stream) {
  const int64_t each = element_bytes(type_);
  for (const auto& [name, slot] : slots_) {
    const Tensor& tensor = slot.tensor;
    const bool is_expert = tensor.module == Module::experts;
    RandomFill values = shard_fill(tensor, groups.rank_in(is_expert ? Group::expert_tensor : Group::tensor),
                                   named_seed(seed, name), tensor.initial_mean, tensor.initial_deviation);
    // An expert's shape counts only this rank's experts.
    values.first_index +=
        is_expert ? groups.rank_in(Group::expert) * tensor.elements() * tensor.shard.parts : 0;
    const Pool& pool = pools_.at(slot.pool);
    if (pool.shards == 1) {
      device.fill_random(stream, pool.weights.at(slot.first * each), values);
      continue;
    }
    const int64_t part = slot.unit.size() / pool.shards;
    const int64_t own_first = slot.unit.first + groups.rank_in(pool.group) * part;
    const Range kept{std::max(slot.first, own_first),
                     std::min(slot.first + tensor.elements(), own_first + part)};
    if (kept.size() > 0) {
      const Buffer whole = device.memory().allocate(tensor.bytes());
      device.fill_random(stream, whole.data(), values);
      device.copy(stream, pool.weights.at((slot.unit.first / pool.shards + kept.first - own_first) * each),
                  whole.at((kept.first - slot.first) * each), kept.size() * each);
    }
  }
}

void FlatParameters::lay_out(const std::vector<BlockUse>& uses, const LayoutGroups& groups) {
  // Adds one unit to a pool.
  const auto add = [&](size_t pool, const BlockUse& use, Region region) {
    int64_t& elements = pools_.at(pool).elements;
    const int64_t first = elements;
    std::vector<Slot*> added;
    for (TensorId id = 0; id < use.block->tensors.size(); ++id) {
      const Tensor& tensor = use.block->tensors[id];
      if (tensor.role == Role::parameter && pool_of(tensor) == pool && region_of(*use.block, id) == region) {
        if (const auto [entry, is_new] =
                slots_.try_emplace(use.prefix + tensor.name, Slot{tensor, pool, elements});
            is_new) {
          added.push_back(&entry->second);
          elements += tensor.elements();
        }
      }
    }
    elements = round_up(elements, pools_.at(pool).shards);
    for (Slot* slot : added) {
      slot->unit = {first, elements};
    }
  };
  for (size_t index = 0; index < pools_.size(); ++index) {
    Pool& pool = pools_.at(index);
    const auto add_each = [&](std::span<const BlockUse> some, Region region) {
      const int64_t first = pool.elements;
      for (const BlockUse& use : some) {
        add(index, use, region);
      }
      return Range{first / pool.shards, pool.elements / pool.shards};
    };
    pool.partial = add_each(uses, Region::partial);
    pool.replicated = {0, add_each(uses, Region::identical).end};
    pool.embedding = add_each(uses, Region::embedding);
    for (const BlockUse& use : uses) {
      pool.own.push_back(add_each({&use, 1}, Region::own));
    }
    pool.elements = round_up(pool.elements, pool.is_frozen ? 1 : groups.size_of(pool.group)) / pool.shards;
  }
}

const FlatParameters::Slot& FlatParameters::slot_of(const std::string& prefix, const Tensor& tensor) const {
  const size_t suffix = tensor.role == Role::parameter_gradient ? gradient_suffix.size() : 0;
  return slots_.at(prefix + tensor.name.substr(0, tensor.name.size() - suffix));
}

BlockInstance FlatParameters::instantiate(const Block& block, const std::string& prefix) const {
  BlockInstance instance{prefix, std::vector<void*>(block.tensors.size())};
  for (TensorId id = 0; id < block.tensors.size(); ++id) {
    const Tensor& tensor = block.tensors[id];
    const bool is_gradient = tensor.role == Role::parameter_gradient;
    if (is_gradient && tensor.is_frozen) {
      instance.addresses[id] = unread_gradients_.data();
    } else if (is_gradient || tensor.role == Role::parameter) {
      const Slot& slot = slot_of(prefix, tensor);
      if (const Pool& pool = pools_.at(slot.pool); pool.shards == 1) {
        instance.addresses[id] =
            (is_gradient ? pool.gradients : pool.weights).at(slot.first * element_bytes(tensor.type));
      }
    }
  }
  return instance;
}

}  // namespace plumbline::inline training
