#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "workload/layout/layout_space.hpp"

namespace plumbline::inline frameworks {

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

/// The constants that benchmarks/fit_constants.cpp fits for each framework, with those that all share.
StepConstants fitted_constants(double kernel_launch_us, double collective_launch_us, double gemm,
                               double attention, double pointwise, double optimizer, double network);

/// Training software. docs/accuracy.md says where each figure comes from.
struct Framework {
  std::string name;
  /// A run that was recorded under a label with one of these words, in lower case, used this software.
  std::vector<std::string> label_words;
  const LayerLibrary* library = &native_layers;
  /// The search tries all of these. A layout that names none has the first.
  std::vector<const Schedule*> schedules{&one_forward_one_backward()};
  StepConstants constants;

  /// These three apply unless a run says otherwise. The dropout is that of a GPT-style model.
  Overlaps overlaps;
  Sharding sharding = Sharding::optimizer;
  float dropout = 0;
  /// It overlaps nothing unless it is asked to, as our plans do and a recorded run may not have.
  bool overlaps_on_request = false;
  /// Its attention kernels use nothing newer than Ampere's instructions, as FlashAttention-2.
  bool has_ampere_attention = false;
  /// Each TP rank sends only its part of a pipeline transfer, also without sequence parallelism.
  bool splits_transfers = false;
  /// It splits the layers by their weights, counting the head, and not equally.
  bool balances_stages = false;
  /// In a pipeline, its ZeRO-2 puts off the gradient reduction until the last micro-batch, as ZeRO-1 does.
  bool defers_pipeline_reduction = false;
  /// It trains only what Megatron-LM's arguments express, so that is the model to estimate.
  bool is_limited_to_megatron_arguments = false;

  /// These three say which estimates have been validated against runs of this software.
  bool is_fitted = true;
  bool is_memory_validated = true;
  bool is_zero_3_validated = false;
};

// Each of these has a file of its own below this folder, and an entry in `all_frameworks`.
/// Megatron-LM and the software that is built on it.
std::vector<Framework> megatron_frameworks();
/// Software whose speed is modelled, and whose layers are taken to be Megatron-LM's.
std::vector<Framework> timed_frameworks();
/// Our own trainer.
Framework native_framework();

const std::vector<Framework>& all_frameworks();
std::vector<std::string> framework_names();

/// Finds a framework by its name, or by a label such as "Megatron-LM 23e00ed + TE 2.11".
std::optional<Framework> find_framework(std::string_view label);
/// Stands in for software that is not among them.
Framework general_framework();
/// Megatron-LM on GPUs, and our own trainer on CPUs.
Framework default_framework(bool is_gpu);

/// The library that runs the framework's layers on such a device. Only our own runs on CPUs.
const LayerLibrary& library_on(const Framework& framework, bool is_gpu);
/// Finds a library by the name that plan files store, or returns null.
const LayerLibrary* find_library(std::string_view name);

/// The layout with the values that are given, the framework's overlaps, and defaults elsewhere. It may break
/// rules. Throws InputError if it cannot have the schedule that is asked for.
UniformLayout given_layout(const Job& job, const LayoutSpace& space, const Framework& framework);
Overlaps overlaps_of(const LayoutSpace& space, const Framework& framework, const UniformLayout& layout);
/// The schedules that the space leaves open. Throws InputError if the framework lacks the one that it names.
std::vector<const Schedule*> schedules_of(const LayoutSpace& space, const Framework& framework);
/// Throws InputError unless the layout has the schedule that the space names, and the framework has it too.
void check_schedule(const LayoutSpace& space, const Framework& framework, const UniformLayout& layout);

}  // namespace plumbline::inline frameworks
