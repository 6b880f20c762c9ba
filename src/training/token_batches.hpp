#pragma once

#include <cstdint>

#include "transformer/executor.hpp"
#include "workload/step.hpp"

namespace plumbline::inline training {

/// One data-parallel replica's share of a step's random tokens, and the losses on them. A token follows from
/// the seed and its place in the global batch, and its label is the one after it.
class TokenBatches {
 public:
  TokenBatches(const Job& job, const Step& step, int64_t replica, Device& device, Stream& stream);

  void load(uint64_t token_seed, uint64_t dropout_seed, float gradient_scale);

  MicroBatch micro_batch(int64_t index) const;
  void keep_losses(int64_t index, const Buffer& losses);
  /// Sums the losses that were kept since `load`.
  double loss_sum();

 private:
  Device& device_;
  Stream& stream_;
  int64_t sequence_;
  int64_t vocabulary_;
  int64_t micro_batch_tokens_;
  int64_t tokens_;
  int64_t first_token_;
  MicroBatch first_;
  Buffer token_ids_;
  Buffer labels_;
  Buffer losses_;
};

}  // namespace plumbline::inline training
