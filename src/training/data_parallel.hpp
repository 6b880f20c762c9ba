#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "training/flat_parameters.hpp"
#include "training/step_clock.hpp"

namespace plumbline::inline training {

/// A stretch of one pool that is reduced, and gathered, in one call.
struct Bucket {
  size_t pool = 0;
  Range whole;
  /// What this rank updates: its equal part under the distributed optimizer, and otherwise all.
  Range own;
};

/// Keeps the ranks that hold copies of a parameter in step: adds up its gradients, and hands round its new
/// values. All ranks of a stage make the same calls.
class DataParallel {
 public:
  /// Without overlap, a pool is one bucket, as in Megatron-LM.
  DataParallel(const FlatParameters& parameters, const Layout& layout, int64_t bucket_elements,
               const LayoutGroups& groups, Stream& stream, StepClock& clock);

  /// Each pool's in order.
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Before a block's first forward pass of a step, and after its last backward pass.
  void need_weights(size_t use);
  void release_gradients(size_t use);
  /// Drives a library that moves data only inside its own calls.
  void poll();

  /// Leaves the whole gradient in each bucket's own range.
  void finish_reduction();
  /// Once the own ranges have new weights. With overlap, the next step's forward pass gathers them.
  void share_weights();

 private:
  enum class Traffic { gradients, weights };
  enum class Progress { due, started, done };
  struct Call {
    Progress progress = Progress::done;
    std::unique_ptr<Request> request;
  };

  std::vector<Call>& calls(Traffic traffic) { return traffic == Traffic::gradients ? reductions_ : gathers_; }
  void make_due(Traffic traffic);
  /// Both do nothing if the call is past that point.
  void issue(Traffic traffic, size_t bucket, bool waits);
  void complete(Traffic traffic, size_t bucket);
  void add_up(Range range, Group group);

  const FlatParameters& parameters_;
  const LayoutGroups& groups_;
  Stream& stream_;
  StepClock& clock_;
  Overlaps overlaps_;
  bool is_sharded_;
  std::vector<Bucket> buckets_;
  /// By bucket.
  std::vector<Call> reductions_;
  std::vector<Call> gathers_;
};

}  // namespace plumbline::inline training
