#include "training/weight_shards.hpp"

#include <algorithm>
#include <array>

namespace plumbline::inline training {
namespace {

constexpr int64_t gradient_bytes = sizeof(float);

}  // namespace

WeightShards::WeightShards(const FlatParameters& parameters, const std::vector<BlockUse>& uses,
                           const LayoutGroups& groups, Device& device, Stream& stream, StepClock& clock)
    : type_(parameters.type()), groups_(groups), device_(device), stream_(stream), clock_(clock) {
  for (const BlockUse& use : uses) {
    auto& [instance, units] =
        blocks_.emplace_back(BlockUnits{parameters.instantiate(*use.block, use.prefix)});
    for (TensorId id = 0; id < use.block->tensors.size(); ++id) {
      const Tensor& tensor = use.block->tensors[id];
      const bool is_gradient = tensor.role == Role::parameter_gradient && !tensor.is_frozen;
      if (!is_gradient && tensor.role != Role::parameter) {
        continue;
      }
      const FlatParameters::Slot& slot = parameters.slot_of(use.prefix, tensor);
      const FlatParameters::Pool* pool = &parameters.pools().at(slot.pool);
      if (pool->shards == 1) {
        continue;
      }
      const auto found = std::ranges::find_if(
          units, [&](const Unit& unit) { return unit.pool == pool && unit.range.first == slot.unit.first; });
      Unit& unit = found != units.end() ? *found : units.emplace_back(Unit{pool, slot.unit});
      (is_gradient ? unit.gradients : unit.weights).emplace_back(id, slot.first - slot.unit.first);
      if (const int64_t part = slot.unit.size() / pool->shards; is_gradient && !sums_.contains(part)) {
        sums_[part] =
            device.prepare(Dropout{.type = DataType::fp32, .rows = 1, .columns = part, .residual = true});
      }
    }
  }
}

Buffer WeightShards::gather(const Unit& unit) {
  const FlatParameters::Pool& pool = *unit.pool;
  Buffer whole = device_.memory().allocate(unit.range.size() * element_bytes(type_));
  clock_.meet(Part::weight_gather, pool.group);
  groups_.devices(pool.group)
      ->run(stream_, {CollectiveKind::all_gather, type_, unit.range.size()},
            pool.weights.at(unit.range.first / pool.shards * element_bytes(type_)), whole.data());
  return whole;
}

void WeightShards::scatter(const Unit& unit, const Buffer& gradients) {
  const FlatParameters::Pool& pool = *unit.pool;
  const int64_t part = unit.range.size() / pool.shards;
  void* term = gradients.at(groups_.rank_in(pool.group) * part * gradient_bytes);
  void* shard = pool.gradients.at(unit.range.first / pool.shards * gradient_bytes);
  clock_.meet(Part::gradient_reduction, pool.group);
  groups_.devices(pool.group)
      ->run(stream_, {CollectiveKind::reduce_scatter, DataType::fp32, unit.range.size()}, gradients.data(),
            term);
  sums_.at(part)->run(stream_, std::array{term, shard, shard}, {});
}

void WeightShards::run(size_t use, Pass pass, const BlockPass& block_pass) {
  auto& [instance, units] = blocks_[use];
  std::vector<Buffer> weights;
  std::vector<std::pair<const Unit*, Buffer>> gradients;
  for (const Unit& unit : units) {
    weights.push_back(gather(unit));
    for (const auto& [id, offset] : unit.weights) {
      instance.addresses[id] = weights.back().at(offset * element_bytes(type_));
    }
    if (pass == Pass::backward && !unit.gradients.empty()) {
      const Buffer& whole =
          gradients.emplace_back(&unit, device_.memory().allocate(unit.range.size() * gradient_bytes)).second;
      device_.fill_bytes(stream_, whole.data(), 0, whole.bytes());
      for (const auto& [id, offset] : unit.gradients) {
        instance.addresses[id] = whole.at(offset * gradient_bytes);
      }
    }
  }
  block_pass(instance);
  for (const auto& [unit, whole] : gradients) {
    scatter(*unit, whole);
  }
}

}  // namespace plumbline::inline training
