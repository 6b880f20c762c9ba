#pragma once

#include <cstdint>
#include <vector>

#include "workload/job_options.hpp"
#include "workload/lora_targets.hpp"
#include "workload/step.hpp"

namespace plumbline::inline workload {

/// What a rank holds at one moment, beside its weights and the optimizer's state.
struct StepMoment {
  int64_t gradient_bytes = 0;
  /// Activations that wait for the backward pass, and everything else.
  int64_t kept_bytes = 0;
  int64_t workspace_bytes = 0;

  int64_t bytes() const { return gradient_bytes + kept_bytes + workspace_bytes; }
};

/// The part of a layer library that trains plain PyTorch modules: DDP, FSDP2 or DeepSpeed. Unlike Megatron-LM
/// and our own trainer, it allocates each gradient when the backward pass reaches it.
struct Engine {
  /// Fills in the job's switches that the request leaves open.
  void (*set_defaults)(const JobRequest&, Job&) = nullptr;
  std::vector<LoraTarget> (*lora_targets)(const Architecture&) = peft_targets;
  /// The search tries these, which are ordered by rising cost.
  std::vector<Recompute> (*recomputes)(const Job&) = nullptr;
  ContextExchange context_exchange = ContextExchange::ring;

  bool has_pipelines = false;

  /// Writes the logits and the loss of the normalised rows.
  TensorId (*write_loss)(BlockBuilder&, TensorId rows, const Architecture&) = nullptr;
  /// Adds what its kernels keep and move beyond the fused ones that the block was written with.
  void (*adapt_block)(Block&, const Architecture&, const BlockKey&) = nullptr;
  /// Makes the backward pass repeat a layer's forward pass, or under `per_op` a part of it.
  void (*checkpoint)(Block&, const BlockKey&) = nullptr;
  /// Selective recompute keeps the results of named regions only, so the norms between them run again too.
  bool recomputes_norms = false;
  /// Without sharding, it runs fp32 weights under autocast. Otherwise they are cast as they are gathered.
  bool autocasts = false;
  /// An adapter on the experts is added to their weights in every pass, as PEFT does.
  bool merges_expert_adapters = false;

  /// The gradients count as if all were alive.
  StateBytes (*state_of)(const Job&, const Layout&, const Stage&, const ParameterCounts&) = nullptr;
  /// `activations` is the schedule's worst moment for activations alone.
  StepMoment (*worst_moment)(const Job&, const Step&, int64_t stage, const StepMoment& activations) = nullptr;
  /// FSDP2 shards the weights under ZeRO-2 too, and keeps them gathered from each forward pass to its
  /// backward pass. In a pipeline it gathers and reduces once in a step.
  bool is_fsdp = false;
  /// Under HSDP, each micro-batch's gradients are summed over the replicas, and not only the last one's.
  bool sums_replicas_each_time = false;
  /// A layer's experts are sharded only by expert, so more ranks than experts hold padding.
  bool shards_whole_experts = false;
};

/// The experts' parameters as they are gathered and reduced, with the padding that gives all ranks equal
/// shards.
int64_t padded_experts(const Job& job, const Stage& stage, int64_t parameters);
/// Gives a space the defaults of the job's library: no ETP, and its own exchange for context parallelism.
LayoutSpace with_library_defaults(const Job& job, LayoutSpace space);

}  // namespace plumbline::inline workload
