#include "training/data_parallel.hpp"

#include <algorithm>
#include <utility>

#include "core/counts.hpp"

namespace plumbline::inline training {

DataParallel::DataParallel(const FlatParameters& parameters, const Layout& layout, int64_t bucket_elements,
                           const LayoutGroups& groups, Stream& stream, StepClock& clock)
    : parameters_(parameters),
      groups_(groups),
      stream_(stream),
      clock_(clock),
      overlaps_(layout.overlaps),
      is_sharded_(layout.sharding == Sharding::optimizer) {
  for (size_t index = 0; index < parameters.pools().size(); ++index) {
    const FlatParameters::Pool& pool = parameters.pools().at(index);
    const int64_t copies = pool.shards > 1 ? 1 : groups.size_of(pool.group);
    const int64_t length =
        overlaps_.gradient_reduction && copies > 1 ? round_up(bucket_elements, copies) : pool.elements;
    for (int64_t first = 0; first < pool.elements && !pool.is_frozen; first += length) {
      const Range whole{first, std::min(first + length, pool.elements)};
      const int64_t part = whole.size() / copies;
      const int64_t own_first = first + groups.rank_in(pool.group) * part;
      buckets_.push_back({index, whole, is_sharded_ ? Range{own_first, own_first + part} : whole});
    }
  }
  reductions_.resize(buckets_.size());
  gathers_.resize(buckets_.size());
  make_due(Part::gradient_reduction);
  if (overlaps_.weight_gather) {
    // The first step gathers weights too, so that it takes as long as the others.
    make_due(Part::weight_gather);
  }
}

void DataParallel::make_due(Part traffic) {
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    const FlatParameters::Pool& pool = parameters_.pools().at(buckets_[bucket].pool);
    const bool has_copies = groups_.size_of(pool.group) > pool.shards;
    calls(traffic)[bucket].is_due = has_copies && (is_sharded_ || traffic == Part::gradient_reduction);
  }
}

void DataParallel::issue(Part traffic, size_t bucket, bool waits) {
  Call& call = calls(traffic)[bucket];
  if (!std::exchange(call.is_due, false)) {
    return;
  }
  const auto& [index, whole, own] = buckets_[bucket];
  const FlatParameters::Pool& pool = parameters_.pools().at(index);
  const bool reduces = traffic == Part::gradient_reduction;
  const CollectiveKind reduction = is_sharded_ ? CollectiveKind::reduce_scatter : CollectiveKind::all_reduce;
  const Collective collective{reduces ? reduction : CollectiveKind::all_gather,
                              reduces ? DataType::fp32 : parameters_.type(), whole.size()};
  const auto at = [&](Range range) {
    return (reduces ? pool.gradients : pool.weights).at(range.first * element_bytes(collective.type));
  };
  Communicator& communicator = *groups_.devices(pool.group);
  if (waits) {
    clock_.meet(traffic, pool.group);
    communicator.run(stream_, collective, at(reduces ? whole : own), at(reduces ? own : whole));
  } else {
    clock_.enter(traffic);
    call.request =
        communicator.start(stream_, collective, at(reduces ? whole : own), at(reduces ? own : whole));
  }
}

void DataParallel::complete(Part traffic, size_t bucket) {
  issue(traffic, bucket, true);
  if (Call& call = calls(traffic)[bucket]; call.request) {
    clock_.enter(traffic);
    call.request->join(stream_);
    call = {};
  }
}

void DataParallel::need_weights(size_t use) {
  for (size_t bucket = 0; overlaps_.weight_gather && bucket < buckets_.size(); ++bucket) {
    const size_t pool = buckets_[bucket].pool;
    if (buckets_[bucket].whole.first < parameters_.pools().at(pool).own[use].end) {
      complete(Part::weight_gather, bucket);
      // Prefetch only one bucket, as Megatron-LM does, because later NCCL calls wait for all that have
      // started.
      if (bucket + 1 < buckets_.size() && buckets_[bucket + 1].pool == pool &&
          buckets_[bucket + 1].whole.first >= parameters_.pools().at(pool).own[use].end) {
        issue(Part::weight_gather, bucket + 1, false);
      }
    }
  }
}

void DataParallel::release_gradients(size_t use) {
  for (size_t bucket = buckets_.size(); overlaps_.gradient_reduction && bucket-- > 0;) {
    if (buckets_[bucket].whole.first >= parameters_.pools().at(buckets_[bucket].pool).own[use].first) {
      issue(Part::gradient_reduction, bucket, false);
    }
  }
}

void DataParallel::poll() {
  for (const Part traffic : {Part::gradient_reduction, Part::weight_gather}) {
    for (Call& call : calls(traffic)) {
      if (call.request) {
        clock_.enter(traffic);
        if (call.request->done()) {
          call = {};
        }
      }
    }
  }
}

void DataParallel::add_up(Range range, Group group) {
  if (Communicator* communicator = groups_.devices(group); communicator != nullptr && range.size() > 0) {
    void* gradients = parameters_.pools()[0].gradients.at(range.first * element_bytes(DataType::fp32));
    clock_.meet(Part::gradient_reduction, group);
    communicator->run(stream_, {CollectiveKind::all_reduce, DataType::fp32, range.size()}, gradients,
                      gradients);
  }
}

void DataParallel::finish_reduction() {
  // These lie before every block's own parameters, so no bucket that holds them has started.
  add_up(parameters_.pools()[0].partial, Group::tensor);
  add_up(parameters_.pools()[0].embedding, Group::embedding);
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    complete(Part::gradient_reduction, bucket);
  }
  make_due(Part::gradient_reduction);
}

void DataParallel::share_weights() {
  make_due(Part::weight_gather);
  for (size_t bucket = 0; !overlaps_.weight_gather && bucket < buckets_.size(); ++bucket) {
    complete(Part::weight_gather, bucket);
  }
}

}  // namespace plumbline::inline training
