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
  /// For each repeat.
  ShardTraffic shard_traffic;
};

/// The blocks that one task of the schedule runs. There may be none.
struct Chunk {
  std::vector<RepeatedBlock> blocks;
  /// Its fully recomputed layers keep one input for this many, and are rebuilt together.
  int64_t checkpoint_span = 1;
  /// One micro-batch's activations to the next chunk, which is on the next stage, and their gradient back.
  /// Under interleaving it runs beside other tasks, if the layout's `overlaps.pipeline` is on.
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
  /// For each data-parallel replica.
  int64_t micro_batches = 1;
  std::vector<StageWork> stages;

  PipelineShape pipeline() const { return layout.pipeline(micro_batches); }
};

/// `cache` is of the job's model.
Step describe_step(const Job& job, Layout layout, BlockCache& cache);
Step describe_step(const Job& job, Layout layout);

/// The same with no update and no shard traffic. It takes microseconds, and is all that memory needs.
Step outline_step(const Job& job, Layout layout, BlockCache& cache);

/// Of the whole model, with tied weights counted once and no padding.
int64_t parameter_count(const Architecture& model, int64_t mtp_layers = 0);

/// The FLOPs that MFU counts for one step: three times the forward products, with half of the attention
/// matrix, and nothing for recompute.
double model_flops(const Job& job);

}  // namespace plumbline::inline workload
