#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline workload {

struct Architecture;
struct Engine;
struct Job;
struct Layout;
struct Stage;
struct StageWork;
struct UniformLayout;

/// The code that runs a framework's layers: what it fuses, keeps, allocates and refuses. Several frameworks
/// may share one. The defaults describe our own executor, which runs the blocks on any back end.
struct LayerLibrary {
  /// Plan files store this as `runtime`.
  std::string_view name = "plumbline";
  /// Whether it computes a model's settings that the blocks leave out, such as YaRN.
  bool computes_whole_model = false;

  /// The embedding's backward pass makes a gradient of the whole table before it adds that to the sum.
  bool builds_table_gradient = false;
  /// Unfused attention in fp32 scales and masks the scores in kernels of their own.
  bool has_unfused_fp32_softmax = false;
  /// Cross-entropy is a chain of PyTorch's operations on the logits, unless it is Transformer Engine's.
  bool has_loss_in_many_passes = false;
  /// Tokens reach the experts through Megatron-LM's all-to-all dispatcher, which keeps more tensors alive.
  bool has_all_to_all_dispatcher = false;
  /// Experts that are split only by TP work on the tokens where they are, without sequence parallelism.
  bool runs_local_experts_in_place = true;
  bool splits_expert_biases = true;
  /// The parts of a projection's columns are views, and not copies.
  bool views_columns = false;
  /// Recurrent mixers are those of mamba_ssm and flash-linear-attention, which keep other tensors than ours.
  bool has_triton_scans = false;

  /// Under sequence parallelism a linear layer keeps its gathered input, and does not gather it again.
  bool keeps_gathered_input = false;

  /// This is null for flat buffers of weights and gradients, as in Megatron-LM.
  const Engine* engine = nullptr;
  /// It can sum gradients in 16 bits and keep the optimizer's state in narrow types.
  bool has_narrow_state = false;
  /// The search tries context parallelism, ZeRO-2 and ZeRO-3 only where the library has them.
  bool has_context_parallelism = false;
  bool has_sharded_gradients = false;

  /// Returns the bytes that one rank of a stage allocates in the first step and never frees.
  int64_t (*buffer_bytes)(const Job&, const Layout&, const Stage&, const StageWork&) =
      [](const Job&, const Layout&, const Stage&, const StageWork&) { return int64_t{0}; };
  /// Finds a switch of the job that it lacks, whatever the layout.
  std::optional<std::string> (*find_job_violation)(const Job&) = nullptr;
  /// Finds what its kernels cannot run. The layout must already pass `find_shape_violation`.
  std::optional<std::string> (*find_violation)(const Job&, const UniformLayout&) = nullptr;
  /// Says why it cannot start a chunk at this layer, or returns null if it can.
  const char* (*why_no_cut)(const Architecture&, int64_t layer) = [](const Architecture&, int64_t) -> const
      char* { return nullptr; };
};

inline constexpr LayerLibrary native_layers;

}  // namespace plumbline::inline workload
