#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "training/data_parallel.hpp"

namespace plumbline::inline training {

/// AdamW on a rank's own ranges, with the whole model's gradient clipped to a norm of 1.
class Optimizer {
 public:
  /// Gradients arrive multiplied by `loss_scale`.
  Optimizer(const FlatParameters& parameters, const std::vector<Bucket>& buckets, const Layout& layout,
            float loss_scale, const LayoutGroups& groups, Device& device, Stream& stream, StepClock& clock);

  /// All ranks call it together, with `step` from 1. Returns the gradient's norm before clipping.
  double update(int64_t step, float learning_rate);
  void clear_gradients();

 private:
  /// A kernel with its operands.
  struct Launch {
    std::unique_ptr<PreparedKernel> kernel;
    std::vector<void*> operands;
  };

  void prepare_norm(const std::vector<Bucket>& buckets, bool is_sharded);
  void prepare_adam(const Bucket& bucket);
  Buffer zeros(int64_t floats);
  Buffer widened(std::byte* weights, int64_t elements);

  const FlatParameters& parameters_;
  const LayoutGroups& groups_;
  Device& device_;
  Stream& stream_;
  StepClock& clock_;
  float loss_scale_;
  /// This is null if the rank has the whole gradient.
  Communicator* world_ = nullptr;
  /// The squared norm, and then a term of it for each of `square_sums_`.
  Buffer squares_;
  /// For each term, how many ranks count it.
  std::vector<int64_t> holders_;
  std::vector<Launch> square_sums_;
  std::vector<Launch> adams_;
  std::vector<Launch> clears_;
  std::vector<Buffer> state_;
};

}  // namespace plumbline::inline training
