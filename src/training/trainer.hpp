#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "training/optimizer.hpp"
#include "training/stage_blocks.hpp"
#include "training/stage_link.hpp"

namespace plumbline::inline training {

struct TrainingSettings {
  uint64_t seed = 0;
  float learning_rate = 1e-4F;
  /// If this is false, every step trains on the first step's tokens.
  bool has_fresh_batches = false;
  /// The default is Megatron-LM's bucket size.
  std::optional<int64_t> bucket_elements;
};

/// One rank's part in training a model under a layout. All ranks make the same calls.
class Trainer {
 public:
  /// The job and the layout must pass `find_untrainable`. The constructor allocates and prepares everything,
  /// and does not communicate. `on_progress` is called after each pass.
  Trainer(const Job& job, const Layout& layout, const TrainingSettings& settings, const LayoutGroups& groups,
          Device& device, Stream& stream, std::function<void()> on_progress = {});
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// A step calls these three functions in order. `load_batch` is not timed.
  void load_batch();
  void compute_gradients();
  /// Returns the gradient's norm.
  double update();

  /// Returns this rank's share of the last step's mean loss.
  double loss_term();

  StepClock& clock() { return clock_; }
  const FlatParameters& parameters() const { return parameters_; }
  const std::vector<Bucket>& buckets() const { return data_parallel_.buckets(); }
  double routing_imbalance() const { return blocks_.routing_imbalance(); }

 private:
  /// The size of a token id, and of a token's loss.
  static constexpr int64_t token_bytes = 4;

  /// The place in the global batch of this rank's token at `index`.
  int64_t global_token(int64_t index) const;
  void observe(const Operation& operation, bool only_waits);
  Buffer run_action(const Action& action, Buffer input);

  TrainingSettings settings_;
  const LayoutGroups& groups_;
  Device& device_;
  Stream& stream_;
  bool is_on_gpu_;
  int64_t sequence_;
  int64_t vocabulary_;
  double global_tokens_;
  /// The loss scale keeps fp16 gradients from underflowing.
  float loss_scale_;
  std::function<void()> on_progress_;
  int64_t finished_steps_ = 0;
  BlockCache cache_;
  Step step_;
  std::vector<BlockUse> uses_;
  StepClock clock_;
  FlatParameters parameters_;
  WeightShards shards_;
  StageBlocks blocks_;
  DataParallel data_parallel_;
  Optimizer optimizer_;
  StageLink link_;
  /// These count this rank's tokens in a micro-batch, and in a step.
  int64_t micro_batch_tokens_;
  int64_t tokens_;
  Buffer token_ids_;
  Buffer labels_;
  Buffer losses_;
};

}  // namespace plumbline::inline training
