#include "model/timing/step_model.hpp"

#include <algorithm>
#include <cmath>

#include "core/counts.hpp"
#include "model/timing/operations/catalogue_constants.hpp"

namespace plumbline::inline model {
namespace {

/// The time that a parameter's update takes on the CPU, with its copies both ways. Megatron Bridge
/// measured 1.5 to 1.7 ns for Qwen3-30B-A3B on 16 H100s.
constexpr double offloaded_update_seconds = 1.6e-9;

double host_copy_seconds(int64_t bytes, const Cluster& cluster) {
  return cluster.gpu && bytes > 0 ? static_cast<double>(bytes) / (cluster.gpu->host_bytes_per_second *
                                                                  catalogue_constants.link_efficiency)
                                  : 0;
}

/// The share of an operation's time that its entry vouches for, if the entry only stands for it.
double vouched_scale(const EstimatedOperation& operation) {
  return std::min(1.0, operation.scale * operation.scale);
}

void record_times(TimeRecords* records, int64_t stage, const Contributions& contributions, double times,
                  const StepConstants& constants) {
  if (records == nullptr) {
    return;
  }
  for (const auto& [operation, part, seconds] : contributions) {
    records->lines.push_back(
        operation == nullptr
            ? TimeRecords::Line{stage, part, nullptr, times * seconds, times * seconds}
            : TimeRecords::Line{stage, part, operation->entry, times * seconds,
                                times * operation->seconds(constants),
                                times * operation->entry->second.seconds * vouched_scale(*operation)});
  }
}

std::array<int64_t, 14> parameter_facts(const Layout& layout, const Stage& stage,
                                        const ParameterCounts& counts) {
  const int64_t switches = (stage.sequence_parallel ? 1 : 0) + (layout.overlaps.gradient_reduction ? 2 : 0) +
                           (layout.overlaps.weight_gather ? 4 : 0) + (layout.is_pipelined() ? 8 : 0) +
                           (layout.has_ends_apart() ? 16 : 0);
  return {counts.dense,
          counts.expert,
          counts.replicated,
          counts.shared_by_heads,
          counts.embedding,
          counts.fp8_dense,
          counts.fp8_expert,
          static_cast<int64_t>(layout.sharding),
          switches,
          counts.muon_dense_mflops,
          counts.muon_expert_mflops,
          counts.frozen,
          counts.frozen_expert,
          counts.narrow_frozen_dense};
}

}  // namespace

/// Adds one stage to an estimated step.
class StepModel::StageEstimator {
 public:
  StageEstimator(StepModel& model, const Step& step, int64_t stage, const Placements& placements,
                 TimeRecords* records)
      : model_(model),
        constants_(model.constants_),
        step_(step),
        index_(stage),
        placements_(placements),
        records_(records) {}

  void add_passes(Pipeline& pipeline) {
    for (int64_t chunk = 0; chunk < pipeline.shape.chunks; ++chunk) {
      PassTimes& times = pipeline.chunks[pipeline.shape.number_of({index_, chunk})];
      for (const RepeatedBlock& repeated : step_.stages[index_].chunks[chunk].blocks) {
        const auto repeats = static_cast<double>(repeated.repeats);
        if (repeated.block.get() != latest_block_ || records_ != nullptr) {
          latest_times_ = times_of(*repeated.block, repeats * static_cast<double>(step_.micro_batches));
          latest_block_ = repeated.block.get();
        }
        times.forward_seconds += repeats * latest_times_.forward_seconds;
        times.backward_seconds += repeats * latest_times_.backward_seconds;
        times.weight_gradient_seconds += repeats * latest_times_.weight_gradient_seconds;
      }
    }
  }

  void add_update(EstimatedStep& estimated) {
    const EstimatedUpdate& update =
        model_.estimated_update(step_.layout, stage(), step_.stages[index_].parameters, placements_);
    const auto last_pass = step_.layout.schedule->splits_backward() ? &PassTimes::weight_gradient_seconds
                                                                    : &PassTimes::backward_seconds;
    estimated.reduction_seconds.push_back(
        beside_passes(update.reduce_gradients, estimated.pipeline, last_pass));
    const double host_seconds = update.offloaded_parameters * offloaded_update_seconds;
    if (host_seconds > 0) {
      record_times(records_, index_, {{nullptr, Part::optimizer, host_seconds}}, 1, constants_);
    }
    estimated.update_seconds = std::max(
        estimated.update_seconds,
        host_seconds + beside_passes(update.optimize, estimated.pipeline, &PassTimes::forward_seconds));
  }

 private:
  const Stage& stage() const { return step_.layout.stages[index_]; }

  PassTimes own_times_of(const CountedBlock& block, Pairing pairing, double calls) {
    if (records_ != nullptr) {
      for (const Contributions& pass :
           model_.contributions_of(block, model_.estimated_block(block, placements_), pairing)) {
        record_times(records_, index_, pass, calls, constants_);
      }
    }
    return model_.block_times(block, placements_, pairing);
  }

  PassTimes times_of(const CountedBlock& block, double calls) {
    const double alone_share = block.key.shape.overlap_expert_exchange
                                   ? unpaired_share(step_.pipeline(), index_, stage().chunk_layers)
                                   : 0;
    PassTimes times = own_times_of(block, Pairing::paired, calls * (1 - alone_share));
    if (alone_share > 0) {
      const PassTimes alone = own_times_of(block, Pairing::alone, calls * alone_share);
      times.forward_seconds = std::lerp(times.forward_seconds, alone.forward_seconds, alone_share);
      times.backward_seconds = std::lerp(times.backward_seconds, alone.backward_seconds, alone_share);
    }
    if (step_.layout.sharding >= Sharding::gradients) {
      const EstimatedTraffic& traffic =
          model_.estimated_traffic(step_.layout, stage(), block.parameters, placements_);
      times.forward_seconds += beside(traffic.forward, times.forward_seconds, calls);
      times.backward_seconds += beside(traffic.backward, times.backward_seconds, calls);
      times.forward_seconds += wait_for_host(traffic.host.forward_seconds, times.forward_seconds, calls);
      times.backward_seconds += wait_for_host(traffic.host.backward_seconds, times.backward_seconds, calls);
    }
    return times;
  }

  /// Copies to and from the host are prefetched, so a block waits only if it is faster than they are.
  double wait_for_host(double copy_seconds, double own_seconds, double calls) {
    if (copy_seconds <= own_seconds) {
      return 0;
    }
    record_times(records_, index_, {{nullptr, Part::host, copy_seconds - own_seconds}}, calls, constants_);
    return copy_seconds - own_seconds;
  }

  double beside(const EstimatedList& operations, double hidden_seconds, double calls) {
    contributions_.clear();
    add_overlapped(operations, hidden_seconds, constants_, contributions_);
    record_times(records_, index_, contributions_, calls, constants_);
    return total_seconds(contributions_);
  }

  /// A chunk's gradients are ready from its last backward pass on, and its weights are needed from its first
  /// forward pass. Under interleaving, whole groups of the earlier chunks' passes lie between that and the
  /// update.
  double beside_passes(const EstimatedList& operations, const Pipeline& pipeline, double PassTimes::* pass) {
    const ParameterCounts& counts = step_.stages[index_].parameters;
    const double whole_seconds = overlapping_seconds(operations, constants_);
    const int64_t chunks = pipeline.shape.chunks;
    // In a V, some stage has only one pass of its first chunk there.
    const auto group = static_cast<double>(pipeline.shape.is_round_robin() ? pipeline.shape.group() : 1);
    const bool has_embedding = index_ == 0 && step_.layout.has_embedding();
    const int64_t last_bucket = std::max(bucket_elements(stage()), has_embedding ? counts.embedding : 0);
    double left_seconds =
        whole_seconds * std::min(1.0, static_cast<double>(last_bucket) /
                                          std::max<double>(static_cast<double>(counts.all()), 1));
    double earlier_seconds = 0;
    for (int64_t chunk = 0; chunk < chunks && whole_seconds > 0; ++chunk) {
      const double own_seconds = pipeline.chunks[pipeline.shape.number_of({index_, chunk})].*pass;
      const double share = static_cast<double>(chunk + 1) / static_cast<double>(chunks);
      left_seconds = std::max(left_seconds, whole_seconds * share - earlier_seconds - own_seconds);
      earlier_seconds += group * own_seconds;
    }
    return beside(operations, whole_seconds - left_seconds, 1);
  }

  StepModel& model_;
  const StepConstants& constants_;
  const Step& step_;
  int64_t index_;
  const Placements& placements_;
  TimeRecords* records_;
  const CountedBlock* latest_block_ = nullptr;
  PassTimes latest_times_;
  Contributions contributions_;
};

double EstimatedStep::seconds() const {
  const std::vector<double> end_seconds = replay_pipeline(pipeline);
  double reduced_seconds = 0;
  for (size_t stage = 0; stage < end_seconds.size(); ++stage) {
    reduced_seconds = std::max(reduced_seconds, end_seconds[stage] + reduction_seconds[stage]);
  }
  return reduced_seconds * straggler_factor + update_seconds;
}

double EstimatedStep::lower_bound_seconds() const {
  // Any stage may be the last to end if weight gradients are delayed.
  const double after_seconds = pipeline.shape.schedule->splits_backward()
                                   ? std::ranges::min(reduction_seconds)
                                   : reduction_seconds.front();
  return (pipeline_lower_bound(pipeline) + after_seconds) * straggler_factor + update_seconds;
}

StepModel::StepModel(Job job, Estimator& estimator, Framework framework)
    : job_(std::move(job)), estimator_(estimator), framework_(std::move(framework)), blocks_(job_.model) {
  set_constants(framework_.constants);
}

void StepModel::set_constants(const StepConstants& constants) {
  framework_.constants = constants;
  constants_ = constants;
  if (const auto& device = cluster().gpu; device && framework_.has_ampere_attention) {
    // Such kernels follow the memory's speed: FlashAttention-2 gains 1.5 times from the A100 to the H100.
    constexpr double a100_flops_per_byte = 153;
    constants_.attention_factor *=
        std::max(1.0, device->half_flops_per_second / device->memory_bytes_per_second / a100_flops_per_byte);
  }
  for (auto& [key, block] : estimated_blocks_) {
    block.times = {};
  }
}

EstimatedStep StepModel::estimate(const Step& step, TimeRecords* records) {
  const std::vector<Placements> placements = placements_of(step.layout, cluster());
  EstimatedStep estimated{.pipeline = empty_pipeline(step, placements, records),
                          .straggler_factor = straggler_factor(placements.front()[Group::world].ranks)};
  for (int64_t stage = 0; stage < step.layout.pp(); ++stage) {
    StageEstimator estimator(*this, step, stage, placements[stage], records);
    estimator.add_passes(estimated.pipeline);
    estimator.add_update(estimated);
  }
  return estimated;
}

UpdateTimes StepModel::update_times(const Layout& layout, const Stage& stage, const ParameterCounts& counts,
                                    const Placements& placements) {
  const EstimatedUpdate& update = estimated_update(layout, stage, counts, placements);
  UpdateTimes times{0, overlapping_seconds(update.reduce_gradients, constants_),
                    overlapping_seconds(update.optimize, constants_)};
  for (const EstimatedList* list : {&update.reduce_gradients, &update.optimize}) {
    for (const EstimatedOperation& operation : *list) {
      times.fixed_seconds += operation.overlap == Overlap::none ? operation.seconds(constants_) : 0;
    }
  }
  return times;
}

StepModel::BlockContributions StepModel::contributions_of(const CountedBlock& block,
                                                          const EstimatedBlock& estimated,
                                                          Pairing pairing) const {
  BlockContributions passes{pass_contributions(estimated.forward, constants_),
                            pass_contributions(estimated.backward, constants_),
                            pass_contributions(estimated.weight_gradient, constants_)};
  auto& [forward, backward, weight_gradient] = passes;
  const BlockShape& shape = block.key.shape;
  if (shape.overlap_expert_exchange && pairing == Pairing::paired) {
    hide_exchange_in_pair(forward, backward, shape.delays_expert_weight_gradients, constants_);
  }
  for (Contributions& pass : passes) {
    if (shape.overlap_shared_expert) {
      hide_exchange_behind_shared_expert(pass, constants_);
    }
    add_host_wait(constants_, pass);
  }
  if (cluster().gpu && block.offloaded_bytes > 0) {
    // The copies run beside the layers, which wait only if they are faster than the link.
    const double copy_seconds = host_copy_seconds(block.offloaded_bytes, cluster());
    for (Contributions* pass : {&forward, &backward}) {
      pass->push_back({nullptr, Part::host, std::max(0.0, copy_seconds - total_seconds(*pass))});
    }
  }
  return passes;
}

PassTimes StepModel::block_times(const CountedBlock& block, const Placements& placements, Pairing pairing) {
  EstimatedBlock& estimated = estimated_block(block, placements);
  std::optional<PassTimes>& times = estimated.times.at(static_cast<size_t>(pairing));
  if (!times) {
    const auto [forward, backward, weight_gradient] = contributions_of(block, estimated, pairing);
    const double delayed_seconds = total_seconds(weight_gradient);
    times = {.forward_seconds = total_seconds(forward),
             .backward_seconds = total_seconds(backward) + delayed_seconds,
             .weight_gradient_seconds = delayed_seconds};
  }
  return *times;
}

PassTimes StepModel::shard_traffic_times(const Layout& layout, const Stage& stage,
                                         const ParameterCounts& block, const Placements& placements) {
  const EstimatedPasses& traffic = estimated_traffic(layout, stage, block, placements);
  return {total_seconds(pass_contributions(traffic.forward, constants_)),
          total_seconds(pass_contributions(traffic.backward, constants_))};
}

Pipeline StepModel::empty_pipeline(const Step& step, const std::vector<Placements>& placements,
                                   TimeRecords* records) {
  const Layout& layout = step.layout;
  const StepConstants& constants = constants_;
  const auto calls = static_cast<double>(step.micro_batches);
  const bool is_hidden = layout.vpp() > 1 && layout.overlaps.pipeline && cluster().is_gpu;
  Pipeline pipeline{step.pipeline(), std::vector(layout.pp() * layout.vpp(),
                                                 PassTimes{constants.pass_seconds, constants.pass_seconds})};
  std::pair<int64_t, Span> latest;
  EstimatedOperation send;
  for (int64_t chunk = 0; chunk < std::ssize(pipeline.chunks); ++chunk) {
    const auto [stage, own_chunk] = pipeline.shape.place_of(chunk);
    if (records != nullptr) {
      record_times(records, stage, {{nullptr, Part::host, 2 * constants.pass_seconds}}, calls, constants);
    }
    const auto& transfer = step.stages[stage].chunks[own_chunk].transfer;
    if (!transfer) {
      continue;
    }
    Collective message = transfer->collective;
    if (framework_.splits_transfers && !layout.stages[stage].sequence_parallel) {
      message.elements = ceil_div(message.elements, layout.stages[stage].tp);
    }
    // A stage's group is its link to the stage after it.
    const int64_t link = layout.schedule->runs_backwards(own_chunk) ? stage - 1 : stage;
    if (const std::pair wanted(message.elements, placements[link][Group::pipeline]); wanted != latest) {
      send = estimate_collective(message, wanted.second, Part::pipeline_transfers, estimator_);
      latest = wanted;
    }
    // The gradient comes back over the same link.
    const double seconds = send.seconds(constants);
    const double busy_seconds = is_hidden ? seconds * std::min(constants.overlap_loss, 1.0) : seconds;
    pipeline.chunks[chunk].forward_seconds += busy_seconds;
    pipeline.chunks[chunk].forward_delay_seconds = seconds - busy_seconds;
    pipeline.chunks[chunk + 1].backward_seconds += busy_seconds;
    pipeline.chunks[chunk + 1].backward_delay_seconds = seconds - busy_seconds;
    if (records != nullptr) {
      record_times(records, stage, {{&send, send.part, busy_seconds}}, calls, constants);
      record_times(records, pipeline.shape.place_of(chunk + 1).stage, {{&send, send.part, busy_seconds}},
                   calls, constants);
    }
  }
  return pipeline;
}

double StepModel::straggler_factor(int64_t devices) const {
  // The largest of n normal draws lies about this many standard deviations above their mean.
  const auto nodes = static_cast<double>(ceil_div(devices, cluster().devices_per_node));
  return 1 + constants_.node_spread * std::sqrt(2 * std::log(nodes));
}

StepModel::EstimatedBlock& StepModel::estimated_block(const CountedBlock& block,
                                                      const Placements& placements) {
  const bool has_experts = block.key.shape.layer.has_experts();
  const std::pair key(block.index, std::array{placements[Group::tensor], placements[Group::context],
                                              has_experts ? placements[Group::expert_tensor] : Span(),
                                              has_experts ? placements[Group::expert] : Span()});
  if (const auto known = estimated_blocks_.find(key); known != estimated_blocks_.end()) {
    return known->second;
  }
  const auto estimated = [&](std::span<const Operation> pass) {
    return estimate_pass(pass, block.key.shape, job_.model.experts, placements, estimator_);
  };
  return estimated_blocks_[key] = {{estimated(block.forward), estimated(block.prompt_backward())},
                                   estimated(block.delayed_backward())};
}

const StepModel::EstimatedTraffic& StepModel::estimated_traffic(const Layout& layout, const Stage& stage,
                                                                const ParameterCounts& block,
                                                                const Placements& placements) {
  const ParameterKey key{
      parameter_facts(layout, {}, block),
      {{placements[Group::data], placements[Group::expert_data], placements[Group::replica]}}};
  if (const auto known = estimated_traffic_.find(key); known != estimated_traffic_.end()) {
    return known->second;
  }
  const ShardTraffic traffic = describe_shard_traffic(job_, layout, stage, block);
  const EstimatedList gather = estimate_update(traffic.gather_weights, placements, estimator_);
  EstimatedList backward = estimate_update(traffic.scatter_gradients, placements, estimator_);
  backward.insert(backward.begin(), gather.begin(), traffic.gathers_again ? gather.end() : gather.begin());
  return estimated_traffic_[key] = {{gather, std::move(backward)},
                                    {host_copy_seconds(traffic.forward_host_bytes, cluster()),
                                     host_copy_seconds(traffic.backward_host_bytes, cluster())}};
}

const StepModel::EstimatedUpdate& StepModel::estimated_update(const Layout& layout, const Stage& stage,
                                                              const ParameterCounts& counts,
                                                              const Placements& placements) {
  const ParameterKey key{parameter_facts(layout, stage, counts), placements};
  if (const auto known = estimated_updates_.find(key); known != estimated_updates_.end()) {
    return known->second;
  }
  const Update update = describe_update(job_, layout, stage, counts);
  return estimated_updates_[key] = {estimate_update(update.reduce_gradients, placements, estimator_),
                                    estimate_update(update.optimize, placements, estimator_),
                                    update.offloaded_parameters};
}

}  // namespace plumbline::inline model
