#pragma once

#include <functional>

#include "workload/engine.hpp"

namespace plumbline::inline frameworks {

/// What an engine holds for the parameters while one block runs, in bytes.
struct BlockHolding {
  /// Just before the forward pass, and during it.
  int64_t before_forward = 0;
  int64_t forward = 0;
  /// During the backward pass, and just after it.
  int64_t backward = 0;
  int64_t after_backward = 0;
  /// For each gradient element that the pass has made so far, and more for each that the running operation
  /// makes.
  int64_t per_gradient = 0;
  int64_t per_new_gradient = 0;
  /// The gradients that stay until the update.
  int64_t left_gradients = 0;
};

/// A stage's blocks in the order of the forward pass, each as often as it runs.
std::vector<const CountedBlock*> blocks_in_order(const StageWork& work);

/// Follows one micro-batch through the blocks, and returns its worst moment. Earlier micro-batches have left
/// `carried_bytes` of gradients.
StepMoment walk_step(const std::vector<const CountedBlock*>& blocks, int64_t carried_bytes,
                     const std::function<BlockHolding(size_t)>& holding_of);

StepMoment worse_of(const StepMoment& first, const StepMoment& second);

/// The bytes of Adam's two moments for so many parameters, which are stored in `bytes_each`.
int64_t moment_bytes(const Job& job, int64_t parameters, int64_t bytes_each);
/// The bytes of the frozen dense weights, of which those that are not in NF4 take `bytes_each`.
int64_t frozen_dense_bytes(const Job& job, const ParameterCounts& counts, int64_t bytes_each);

}  // namespace plumbline::inline frameworks
