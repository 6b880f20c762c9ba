#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "workload/architecture/architecture.hpp"
#include "workload/blocks/block_cache.hpp"
#include "workload/layout/layout.hpp"
#include "workload/schedule/schedule.hpp"
#include "workload/update.hpp"

namespace plumbline::inline workload {

struct RepeatedBlock {
  /// Stages that are alike share one block.
  std::shared_ptr<const CountedBlock> block;
  int64_t repeats = 1;
  /// The ZeRO traffic of each repeat.
  ShardTraffic shard_traffic;
};

/// The blocks that one action of the schedule runs. There may be none.
struct Chunk {
  std::vector<RepeatedBlock> blocks;
  /// This many fully recomputed layers share one checkpoint and are recomputed together.
  int64_t checkpoint_span = 1;
  /// Sends one micro-batch's activations to the next chunk, and their gradient back. Under interleaving it
  /// overlaps other actions if the layout's `overlaps.pipeline` is on. There is none within a stage.
  std::optional<GroupCollective> transfer;
};

struct StageWork {
  std::vector<Chunk> chunks;
  ParameterCounts parameters;
  Update update;

  /// Each of its blocks once, with the number of times that the stage has it.
  std::vector<std::pair<const CountedBlock*, int64_t>> distinct_blocks() const;
};

/// One training step, described once for the executor, the memory estimate and the step-time model.
struct Step {
  Layout layout;
  /// The number of micro-batches on each data-parallel replica.
  int64_t micro_batches = 1;
  std::vector<StageWork> stages;

  PipelineShape pipeline() const { return layout.pipeline(micro_batches); }
};

/// `cache` must have been built for the job's model.
Step describe_step(const Job& job, Layout layout, BlockCache& cache);

/// Like `describe_step`, without the update and the ZeRO traffic. It takes microseconds, and is all that the
/// memory estimate needs.
Step outline_step(const Job& job, Layout layout, BlockCache& cache);

/// Counts the language model's parameters, with tied weights once and no padding.
int64_t parameter_count(const Architecture& model, int64_t mtp_layers = 0);
/// Counts those that the job trains, adapters included, as PEFT does.
int64_t trainable_parameter_count(const Job& job);
/// Counts those of the vision tower and its projector, if the model has a tower that can be described.
std::optional<int64_t> vision_parameter_count(const Architecture& model);

/// The FLOPs that MFU counts for one step: three times the forward GEMMs, with half of the attention
/// matrix, and nothing for recompute. A GEMM with a frozen weight counts twice, and a part without a backward
/// pass once.
double model_flops(const Job& job);

}  // namespace plumbline::inline workload
