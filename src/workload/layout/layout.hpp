#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hardware/placement.hpp"
#include "workload/job.hpp"
#include "workload/layout/pipeline_pattern.hpp"
#include "workload/layout/recompute.hpp"
#include "workload/layout/tuning.hpp"
#include "workload/operations/collective.hpp"
#include "workload/schedule/schedule.hpp"

namespace plumbline::inline workload {

/// What the data-parallel ranks divide among themselves. Each includes those before it, and its number is
/// its ZeRO stage: `optimizer` is Megatron-LM's distributed optimizer, and `weights` is FSDP.
enum class Sharding { none, optimizer, gradients, weights };

/// How context-parallel ranks come to see each other's keys and values.
enum class ContextExchange { ring, all_gather, all_to_all };

/// Megatron-LM's names: "p2p", "all_gather" and "a2a".
std::string_view to_string(ContextExchange exchange);

/// The communication that is asked to run beside computation.
struct Overlaps {
  bool tensor_parallel = false;
  bool gradient_reduction = false;
  bool weight_gather = false;
  /// Transfers between chunks, which only an interleaved schedule overlaps.
  bool pipeline = true;
  /// The exchange of tokens with the experts runs beside another micro-batch's passes.
  bool expert_exchange = false;
  /// The experts' weight gradients wait until that exchange has started, so that they hide it too.
  bool delayed_weight_gradients = false;
  /// The shared expert runs beside the exchange of its own micro-batch.
  bool shared_expert = false;

  bool operator==(const Overlaps&) const = default;
};

/// One pipeline rank. Its devices follow those of the stage before it, in Megatron-LM's order: TP neighbours
/// are adjacent, then CP, then DP. Experts lie over the same devices by ETP, then EP, then their own DP.
struct Stage {
  /// The layers in each of its chunks. The schedule says where each chunk lies in the model.
  std::vector<int64_t> chunk_layers;
  int64_t tp = 1;
  int64_t dp = 1;
  int64_t cp = 1;
  int64_t ep = 1;
  int64_t etp = 1;
  bool sequence_parallel = false;
  Recompute recompute;
  /// MTP layers follow the layers of the stage's last chunk.
  int64_t mtp_layers = 0;
  /// Under HSDP, the data-parallel ranks are this many consecutive groups, each of which shards a whole copy.
  int64_t replicas = 1;

  int64_t layers() const;
  int64_t devices() const { return tp * cp * dp; }
  /// These count the ranks of a replica that hold the same dense weights, and the same experts.
  int64_t dense_copies() const { return dp * cp / replicas; }
  int64_t expert_copies() const { return devices() / (ep * etp * replicas); }

  bool operator==(const Stage&) const = default;
};

/// Where a layout's stages lie in a longer pipeline, whose other stages are estimated apart.
struct PipelineSlice {
  int64_t first_layer = 0;
  bool has_embedding = true;
  bool has_head = true;
  /// The devices of the whole pipeline, with the embedding on the first and the head on the last.
  int64_t devices = 2;

  bool operator==(const PipelineSlice&) const = default;
};

struct Layout {
  /// All stages have the same number of chunks.
  std::vector<Stage> stages;
  int64_t micro_batch = 1;
  Sharding sharding = Sharding::optimizer;
  /// Micro-batches that pass through one chunk before the next has its turn; 0 is PP.
  int64_t interleave_group = 0;
  ContextExchange context_exchange = ContextExchange::ring;
  Overlaps overlaps;
  const Schedule* schedule = &one_forward_one_backward();
  std::optional<PipelineSlice> slice;
  Tuning tuning;

  int64_t pp() const { return std::ssize(stages); }
  bool is_pipelined() const { return pp() > 1 || slice; }
  /// Whether the head or an MTP layer is on another stage than the embedding, and so needs a copy to share
  /// it.
  bool has_ends_apart() const;
  bool has_embedding() const { return !slice || slice->has_embedding; }
  int64_t vpp() const { return std::ssize(stages.front().chunk_layers); }
  PipelineShape pipeline(int64_t micro_batches = 1) const {
    return {pp(), micro_batches, vpp(), interleave_group, schedule};
  }

  bool operator==(const Layout&) const = default;
};

/// Megatron-LM's three ways to depart from equal chunks, which exclude each other.
struct LayerSplit {
  /// These count the layers of a whole pipeline rank, over all its chunks.
  std::optional<int64_t> first_stage_layers;
  std::optional<int64_t> last_stage_layers;
  /// Whether the embedding and the loss each count as a layer in the split.
  bool counts_embedding = false;
  bool counts_loss = false;
  std::optional<PipelinePattern> pattern;

  bool operator==(const LayerSplit&) const = default;
};

/// Megatron-LM's kind of layout, with the same degrees in every stage. The devices left are data parallel.
struct UniformLayout {
  int64_t devices = 1;
  int64_t tp = 1;
  int64_t pp = 1;
  int64_t micro_batch = 1;
  Recompute recompute;
  /// Has no effect without tensor parallelism.
  bool sequence_parallel = true;
  Sharding sharding = Sharding::optimizer;
  int64_t cp = 1;
  int64_t ep = 1;
  /// ETP defaults to TP.
  std::optional<int64_t> etp;
  /// The chunks on each pipeline rank. It is set even if a pattern gives the split.
  int64_t vpp = 1;
  int64_t interleave_group = 0;
  LayerSplit split;
  ContextExchange context_exchange = ContextExchange::ring;
  Overlaps overlaps;
  const Schedule* schedule = &one_forward_one_backward();
  Tuning tuning;
  int64_t replicas = 1;

  int64_t dp() const { return devices / tp / cp / pp; }
  int64_t expert_tp() const { return etp.value_or(tp); }
  std::string schedule_name() const { return std::string(schedule->name(vpp)); }
  bool has_default_schedule() const { return schedule == schedules().front(); }
  PipelineShape pipeline(int64_t micro_batches = 1) const {
    return {pp, micro_batches, vpp, interleave_group, schedule};
  }

  bool operator==(const UniformLayout&) const = default;
};

/// Validates a layout. Returns the first rule that it breaks, with values that would satisfy it.
std::optional<std::string> find_violation(const Job& job, const UniformLayout& layout);

/// The same without `find_refused_cut`, so that one split can answer for all.
std::optional<std::string> find_violation_but_cuts(const Job& job, const UniformLayout& layout);

/// The options behind the first rule that the layout breaks, for InputError::about.
std::vector<std::string> options_at_fault(const Job& job, const UniformLayout& layout);

/// Checks only that the step can be described, and skips the rules of the job's layer library. A stored plan
/// needs to pass no more than this.
std::optional<std::string> find_shape_violation(const Job& job, const UniformLayout& layout);

/// Returns the ring, unless Transformer Engine cannot run the model's attention in one.
ContextExchange default_context_exchange(const Architecture& model);

/// The part of the validator that concerns one layer on `tp` ranks, with its experts split the same way.
std::optional<std::string> find_tp_violation(const Architecture& model, int64_t tp);

/// Returns a valid layout's split as a pattern, however the split was given.
PipelinePattern pattern_of(const Job& job, const UniformLayout& layout);
Layout to_stages(const Job& job, const UniformLayout& layout);
/// Inverts `to_stages`, and gives the split as a pattern. Returns nothing if the stages' settings differ.
std::optional<UniformLayout> to_uniform(const Layout& layout);

/// Returns text such as "TP 2, PP 4, DP 8, micro-batch 1, full recompute".
std::string layout_text(const UniformLayout& layout);

/// The process group of a collective.
enum class Group {
  tensor,
  context,
  /// The DP x CP ranks that hold the same dense weights.
  data,
  /// These three are the ETP group, the EP group, and the ranks that hold the same experts.
  expert_tensor,
  expert,
  expert_data,
  /// A rank and its counterpart in the next stage. The last stage's next is the first.
  pipeline,
  /// Counterparts in the first stage and another, which hold copies of the embedding.
  embedding,
  /// Under HSDP, the ranks that hold the same shards.
  replica,
  world,
};

/// The ranks of all groups of this kind that a stage has.
RankGroups groups_of(Group group, const Layout& layout, int64_t stage_index);

}  // namespace plumbline::inline workload
