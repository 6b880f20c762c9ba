#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "workload/step.hpp"

namespace plumbline::inline model {

/// The memory of one micro-batch in all of a chunk's blocks.
BlockMemory chunk_memory(const Chunk& chunk);

/// The moment at which a stage's activations take the most memory.
struct SchedulePeak {
  /// The bytes that all passes in flight keep for the backward pass, including the running one.
  int64_t kept_bytes = 0;
  /// The same, plus the running pass's workspace and what delayed weight gradients need.
  int64_t peak_bytes = 0;
  /// The micro-batches that each chunk holds then.
  std::vector<int64_t> in_flight;
};

/// Replays the stage's actions, in a time that does not grow with the micro-batches.
SchedulePeak replay_memory(std::span<const BlockMemory> chunks, PipelineShape shape, int64_t stage);

/// Live tensors on one rank of a stage, at the worst moment of the step.
struct StageMemory : StateBytes {
  /// The bytes that all micro-batches in flight keep for the backward pass.
  int64_t activation_bytes = 0;
  /// What short-lived tensors add to the peak. It includes the operands of delayed weight gradients, and the
  /// whole weights and gradients of ZeRO-2 and ZeRO-3.
  int64_t workspace_bytes = 0;
  /// What the layer library allocates in the first step and never releases.
  int64_t buffer_bytes = 0;
  /// See `runs_alone`.
  bool is_alone = false;

  int64_t peak_bytes() const;
};

/// `step` may be a whole step or its outline.
StageMemory stage_memory(const Job& job, const Step& step, int64_t stage);
std::vector<StageMemory> step_memory(const Job& job, const Step& step);

/// The memory that a process uses besides tensors: the driver's context, and the libraries' code and
/// channels.
int64_t context_bytes(bool is_gpu, bool is_alone = false);
/// Whether the job is plain PyTorch on one device, which has neither NCCL nor Transformer Engine.
bool runs_alone(const Job& job, int64_t devices);
/// An allowance for the allocator's slack, and for an estimate that is too low.
int64_t slack_bytes(int64_t peak_bytes);

}  // namespace plumbline::inline model
