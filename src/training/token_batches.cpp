#include "training/token_batches.hpp"

#include <numeric>
#include <vector>

#include "backend/random.hpp"

namespace plumbline::inline training {
namespace {

/// The size of a token id, and of a token's loss.
constexpr int64_t token_bytes = 4;

}  // namespace

TokenBatches::TokenBatches(const Job& job, const Step& step, int64_t replica, Device& device, Stream& stream)
    : device_(device),
      stream_(stream),
      sequence_(job.sequence),
      vocabulary_(job.model.vocabulary),
      micro_batch_tokens_(step.layout.micro_batch * job.sequence),
      tokens_(step.micro_batches * micro_batch_tokens_),
      first_token_(replica * tokens_),
      token_ids_(device.memory().allocate(tokens_ * token_bytes)),
      labels_(device.memory().allocate(tokens_ * token_bytes)),
      losses_(device.memory().allocate(tokens_ * token_bytes)) {}

void TokenBatches::load(uint64_t token_seed, uint64_t dropout_seed, float gradient_scale) {
  first_ = {.seed = dropout_seed, .first_token = first_token_, .gradient_scale = gradient_scale};
  std::vector<int32_t> ids(tokens_);
  for (const auto& [buffer, shift] : {std::pair(&token_ids_, 0), {&labels_, 1}}) {
    for (int64_t index = 0; index < tokens_; ++index) {
      // A sample is one token longer than the sequence.
      const int64_t token = first_token_ + index;
      ids[index] =
          static_cast<int32_t>(random_bits(token_seed, token + token / sequence_ + shift) % vocabulary_);
    }
    device_.upload(stream_, buffer->data(), ids.data(), buffer->bytes());
  }
  device_.fill_bytes(stream_, losses_.data(), 0, losses_.bytes());
}

MicroBatch TokenBatches::micro_batch(int64_t index) const {
  MicroBatch batch = first_;
  batch.first_token += index * micro_batch_tokens_;
  batch.token_ids = token_ids_.at(index * micro_batch_tokens_ * token_bytes);
  batch.labels = labels_.at(index * micro_batch_tokens_ * token_bytes);
  return batch;
}

void TokenBatches::keep_losses(int64_t index, const Buffer& losses) {
  device_.copy(stream_, losses_.at(index * losses.bytes()), losses.data(), losses.bytes());
}

double TokenBatches::loss_sum() {
  std::vector<float> losses(tokens_);
  device_.download(stream_, losses.data(), losses_.data(), losses_.bytes());
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace plumbline::inline training
