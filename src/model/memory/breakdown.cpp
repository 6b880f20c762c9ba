#include "model/memory/breakdown.hpp"

#include <map>

#include "core/counts.hpp"
#include "core/ranges.hpp"

namespace plumbline::inline model {
namespace {

/// How often a stage has a block, and how many micro-batches of it are alive at the peak.
struct Uses {
  const CountedBlock* block = nullptr;
  int64_t repeats = 0;
  int64_t in_flight = 0;
};

void add_state(StageBreakdown& breakdown, const Job& job, const Layout& layout, const Stage& stage,
               const std::map<size_t, Uses>& uses) {
  bool has_table = false;
  for (size_t module = 0; module < module_count; ++module) {
    ParameterCounts counts;
    for (const auto& [index, use] : uses) {
      counts.add(count_parameters(*use.block, static_cast<Module>(module)), use.repeats);
    }
    counts.dense -= has_table ? counts.embedding : 0;
    counts.frozen -= has_table ? counts.frozen_embedding : 0;
    has_table = has_table || counts.embedding + counts.frozen_embedding > 0;
    breakdown.modules.at(module) = {state_of(job, layout, stage, counts), counts.all() + counts.frozen};
  }
}

}  // namespace

StageBreakdown break_down(const Job& job, const Step& step, int64_t stage) {
  const std::vector<Chunk>& chunks = step.stages[stage].chunks;
  const SchedulePeak peak = replay_memory(transformed(chunks, chunk_memory), step.pipeline(), stage);
  StageBreakdown breakdown{.checkpoint_bytes = peak.kept_bytes, .in_flight = peak.in_flight};
  std::map<size_t, Uses> uses;
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    int64_t recomputed = 0;
    for (const RepeatedBlock& repeated : chunks[chunk].blocks) {
      Uses& use = uses[repeated.block->index];
      use = {repeated.block.get(), use.repeats + repeated.repeats,
             use.in_flight + repeated.repeats * breakdown.in_flight[chunk]};
      recomputed += repeated.block->key.full_recompute ? repeated.repeats : 0;
    }
    breakdown.checkpoints += ceil_div(recomputed, chunks[chunk].checkpoint_span);
  }
  add_state(breakdown, job, step.layout, step.layout.stages[stage], uses);
  for (const auto& [index, use] : uses) {
    for (const TensorId id :
         use.block->key.full_recompute ? std::vector<TensorId>() : kept_tensors(*use.block)) {
      if (contains(use.block->offloaded, id)) {
        continue;
      }
      const Tensor& tensor = use.block->tensors[id];
      breakdown.modules.at(static_cast<size_t>(tensor.module)).activation_bytes +=
          use.in_flight * tensor.bytes();
      breakdown.checkpoint_bytes -= use.in_flight * tensor.bytes();
    }
  }
  return breakdown;
}

}  // namespace plumbline::inline model
