#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "training/flat_parameters.hpp"
#include "training/step_clock.hpp"

namespace plumbline::inline training {

/// A range of one pool that a single collective reduces or gathers.
struct Bucket {
  size_t pool = 0;
  Range whole;
  /// The range that this rank updates: its shard under the distributed optimizer, and otherwise the whole
  /// bucket.
  Range own;
};

/// Reduces gradients and gathers updated weights across the data-parallel ranks, unless WeightShards has
/// done that block by block. All ranks of a stage make the same calls.
class DataParallel {
 public:
  /// Without overlap, a pool is one bucket, as in Megatron-LM.
  DataParallel(const FlatParameters& parameters, const Layout& layout, int64_t bucket_elements,
               const LayoutGroups& groups, Stream& stream, StepClock& clock);

  /// The buckets are ordered by pool, and then by position.
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Call `need_weights` before a block's first forward pass, and `release_gradients` after its last backward
  /// pass.
  void need_weights(size_t use);
  void release_gradients(size_t use);
  /// Makes progress on pending collectives, since MPI moves data only inside its own calls.
  void poll();

  /// Afterwards each bucket's `own` range holds the fully reduced gradient.
  void finish_reduction();
  /// Call it after the optimizer step. With overlap, the next step's forward pass does the gathering.
  void share_weights();

 private:
  struct Call {
    bool is_due = false;
    std::unique_ptr<Request> request;
  };

  /// `traffic` is `gradient_reduction` or `weight_gather`.
  std::vector<Call>& calls(Part traffic) {
    return traffic == Part::gradient_reduction ? reductions_ : gathers_;
  }
  void make_due(Part traffic);
  /// These do nothing if the bucket's collective has already been issued or completed.
  void issue(Part traffic, size_t bucket, bool waits);
  void complete(Part traffic, size_t bucket);
  void add_up(Range range, Group group);

  const FlatParameters& parameters_;
  const LayoutGroups& groups_;
  Stream& stream_;
  StepClock& clock_;
  Overlaps overlaps_;
  bool is_sharded_;
  std::vector<Bucket> buckets_;
  /// Each vector has one entry per bucket.
  std::vector<Call> reductions_;
  std::vector<Call> gathers_;
};

}  // namespace plumbline::inline training
