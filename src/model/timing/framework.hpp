#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "workload/layout/layout.hpp"

namespace plumbline {

/// What training software adds to the times of single operations. The defaults add nothing.
struct StepConstants {
  /// The host's time to issue one kernel, and for a collective the time for each process that it waits for.
  double kernel_launch_seconds = 0;
  double collective_launch_seconds = 0;
  /// Fetching a micro-batch and waiting on the host, once for each pass through a chunk.
  double pass_seconds = 0;

  /// An operation's time in training over its time alone.
  double gemm_factor = 1;
  double attention_factor = 1;
  double pointwise_factor = 1;
  double optimizer_factor = 1;
  double link_factor = 1;
  double network_factor = 1;

  /// The share of hidden communication that the work beside it loses.
  double overlap_loss = 0;
  /// The spread of the nodes' speeds, as a share. A step waits for the slowest.
  double node_spread = 0;
};

struct StepConstantName {
  const char* name;
  double StepConstants::* value;
  /// How far it may plausibly be off, as the logarithm of a factor. A fit is held back by it.
  double doubt;
};

std::span<const StepConstantName> step_constant_names();

/// Training software. docs/accuracy.md says where each figure comes from.
struct Framework {
  std::string name;
  StepConstants constants;
  /// Both unless a run says otherwise.
  Overlaps overlaps;
  Sharding sharding = Sharding::optimizer;
  /// It overlaps nothing unless it is asked to, as our plans do and a recorded run may not have.
  bool overlaps_on_request = false;
  /// Its attention kernels use nothing newer than Ampere's instructions, as FlashAttention-2.
  bool has_ampere_attention = false;
  /// Each TP rank sends only its part of a pipeline transfer, also without sequence parallelism.
  bool splits_transfers = false;
  /// It splits the layers by their weights, counting the head, and not equally.
  bool balances_stages = false;
  /// Of a GPT-style model whose settings are not known.
  float dropout = 0;
  /// Whether the constants come from runs of this software.
  bool is_fitted = true;
};

const std::vector<Framework>& frameworks();

/// By its name, or a label that holds it, such as "Megatron-LM 23e00ed + TE 2.11".
std::optional<Framework> find_framework(std::string_view label);

/// For software that is not among them.
Framework general_framework();
/// Megatron-LM on GPUs, and our own executor on CPUs.
Framework default_framework(Runtime runtime);

}  // namespace plumbline
