#include "training/optimizer.hpp"

#include <algorithm>
#include <cmath>

namespace plumbline::inline training {
namespace {

constexpr int64_t float_bytes = sizeof(float);

}  // namespace

Optimizer::Optimizer(const FlatParameters& parameters, const std::vector<Bucket>& buckets,
                     const Layout& layout, float loss_scale, const LayoutGroups& groups, Device& device,
                     Stream& stream, StepClock& clock)
    : parameters_(parameters),
      groups_(groups),
      device_(device),
      stream_(stream),
      clock_(clock),
      loss_scale_(loss_scale) {
  const Stage& stage = layout.stages.front();
  const bool is_sharded = layout.sharding != Sharding::none;
  if (is_sharded || stage.tp * stage.ep * stage.etp * layout.pp() > 1) {
    world_ = groups.devices(Group::world);
  }
  prepare_norm(buckets, is_sharded);
  for (const Bucket& bucket : buckets) {
    prepare_adam(bucket);
  }
  for (const FlatParameters::Pool& pool : parameters.pools()) {
    if (pool.elements > 0 && !pool.is_frozen) {
      clears_.push_back({device.prepare(Clear{pool.elements}), {pool.gradients.data()}});
    }
  }
}

void Optimizer::prepare_norm(const std::vector<Bucket>& buckets, bool is_sharded) {
  for (const Bucket& bucket : buckets) {
    const FlatParameters::Pool& pool = parameters_.pools().at(bucket.pool);
    const int64_t copies = is_sharded || world_ == nullptr ? 1 : groups_.size_of(pool.group);
    for (const auto& [range, others] : {std::pair(pool.replicated, groups_.size_of(Group::tensor)),
                                        {pool.embedding, groups_.size_of(Group::embedding)},
                                        {{pool.embedding.end, pool.elements}, 1}}) {
      const Range both{std::max(range.first, bucket.own.first), std::min(range.end, bucket.own.end)};
      if (both.size() > 0) {
        square_sums_.push_back(
            {device_.prepare(SquareSum{both.size()}), {pool.gradients.at(both.first * float_bytes)}});
        holders_.push_back(copies * others);
      }
    }
  }
  squares_ = zeros(1 + std::ssize(square_sums_));
  for (int64_t term = 0; term < std::ssize(square_sums_); ++term) {
    square_sums_[term].operands.push_back(squares_.at((1 + term) * float_bytes));
  }
}

Buffer Optimizer::zeros(int64_t floats) {
  Buffer buffer = device_.memory().allocate(floats * float_bytes);
  device_.fill_bytes(stream_, buffer.data(), 0, buffer.bytes());
  return buffer;
}

/// Copies the weights to fp32. It reuses the bias-gradient kernel, which adds a single row to zeros.
Buffer Optimizer::widened(std::byte* weights, int64_t elements) {
  constexpr int64_t piece_elements = int64_t{1} << 22;
  Buffer master = zeros(elements);
  std::unique_ptr<PreparedKernel> add;
  for (int64_t first = 0; first < elements; first += piece_elements) {
    if (const int64_t count = std::min(piece_elements, elements - first); !add || count < piece_elements) {
      stream_.synchronize();
      add = device_.prepare(BiasGradient{parameters_.type(), 1, count});
    }
    const std::array<void*, 2> operands{weights + first * element_bytes(parameters_.type()),
                                        master.at(first * float_bytes)};
    add->run(stream_, operands, {});
  }
  stream_.synchronize();
  return master;
}

void Optimizer::prepare_adam(const Bucket& bucket) {
  const FlatParameters::Pool& pool = parameters_.pools().at(bucket.pool);
  Adam adam{parameters_.type(), bucket.own.size()};
  // Scaling epsilon and the clip norm makes Adam take the same steps as on the unscaled gradient.
  adam.epsilon *= loss_scale_;
  adam.clip_norm *= loss_scale_;
  const auto keep = [&](Buffer buffer) { return state_.emplace_back(std::move(buffer)).data(); };
  auto* weights = static_cast<std::byte*>(pool.weights.at(bucket.own.first * element_bytes(adam.type)));
  const bool is_narrow = adam.type != DataType::fp32;
  std::vector<void*> operands{pool.gradients.at(bucket.own.first * float_bytes), squares_.data(),
                              is_narrow ? keep(widened(weights, adam.elements)) : weights,
                              keep(zeros(adam.elements)), keep(zeros(adam.elements))};
  if (is_narrow) {
    operands.push_back(weights);
  }
  adams_.push_back({device_.prepare(adam), std::move(operands)});
}

double Optimizer::update(int64_t step, float learning_rate) {
  clock_.enter(Part::optimizer);
  for (const auto& [kernel, operands] : square_sums_) {
    kernel->run(stream_, operands, {});
  }
  std::vector<float> squares(1 + holders_.size());
  device_.download(stream_, squares.data(), squares_.data(), squares_.bytes());
  double sum = 0;
  for (size_t term = 0; term < holders_.size(); ++term) {
    sum += squares[1 + term] / static_cast<double>(holders_[term]);
  }
  auto squared_norm = static_cast<float>(sum);
  device_.upload(stream_, squares_.data(), &squared_norm, float_bytes);
  if (world_ != nullptr) {
    clock_.meet(Part::optimizer, Group::world);
    world_->run(stream_, {CollectiveKind::all_reduce, DataType::fp32, 1}, squares_.data(), squares_.data());
    device_.download(stream_, &squared_norm, squares_.data(), float_bytes);
    clock_.enter(Part::optimizer);
  }
  for (const auto& [kernel, operands] : adams_) {
    kernel->run(stream_, operands, {.learning_rate = learning_rate, .step = step});
  }
  return std::sqrt(squared_norm) / loss_scale_;
}

void Optimizer::clear_gradients() {
  clock_.enter(Part::optimizer);
  for (const auto& [kernel, operands] : clears_) {
    kernel->run(stream_, operands, {});
  }
}

}  // namespace plumbline::inline training
