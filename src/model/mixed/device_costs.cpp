#include "model/mixed/device_costs.hpp"

#include <cmath>
#include <map>

#include "core/counts.hpp"
#include "model/mixed/measured_layers.hpp"
#include "model/search/choices.hpp"
#include "model/search/search.hpp"

namespace plumbline::inline model {
namespace {

class DeviceCosts : public MixedCosts {
 public:
  explicit DeviceCosts(const MixedSetting& setting)
      : setting_(setting), links_(setting.layer_profiles.links) {
    for (LinkCurve& link : links_) {
      link.from_device = device_identity(link.from_device);
      link.to_device = device_identity(link.to_device);
    }
    for (const TypedCluster& type : setting.types) {
      identities_.push_back(device_identity(type.cluster.device));
      if (!setting.profiled_model) {
        continue;
      }
      if (measured_.emplace_back(setting.layer_profiles, *setting.profiled_model, type.cluster.device)
              .empty()) {
        throw InputError(
            "the layer profiles of {} have no times on {}; import some, or leave that GPU or the profiles "
            "out",
            *setting.profiled_model, type.cluster.device);
      }
    }
  }

  StepModel& model_of(size_t type) { return model_of(type, node_devices(type)); }

  std::optional<double> layer_seconds(size_t type, int64_t tp, int64_t samples) override {
    const auto [entry, is_new] = layer_seconds_.try_emplace({type, tp, samples});
    if (is_new) {
      entry->second = measured_.empty() ? estimated_layer_seconds(type, tp, samples)
                                        : measured_[type].least_layer_seconds(tp, samples);
    }
    return entry->second;
  }

  ReplicaCost replica_cost(const MixedStage& stage, const Replicas& replicas) override {
    // Replicas of other types are on other nodes, however few there are of this one.
    const bool is_mixed = stage.types() != only_type(replicas.type);
    StepModel& model = model_of(
        replicas.type, is_mixed ? busy_node_devices(stage, replicas.type) : node_devices(replicas.type));
    const size_t index = stage.is_first ? 0 : 1;
    const Step step = step_around(model, stage, replicas.samples);
    const StageMemory memory = stage_memory(model.job(), step, static_cast<int64_t>(index));
    const EstimatedStep estimated = model.estimate(step);
    const PassTimes& times = estimated.pipeline.chunks[index];
    ReplicaCost cost{times.forward_seconds + times.backward_seconds, estimated.reduction_seconds[index],
                     estimated.update_seconds, memory.peak_bytes(),
                     chunk_memory(step.stages[index].chunks.front()).kept_bytes};
    if (!measured_.empty()) {
      const MeasuredLayers& measured = measured_[replicas.type];
      const double update_seconds = measured.update_seconds(stage.tp, replicas.samples);
      cost.pass_seconds = measured.pass_seconds(stage, replicas.samples) + 2 * model.constants().pass_seconds;
      cost.reduction_seconds = ring_seconds(stage, replicas.type, static_cast<double>(memory.gradient_bytes));
      cost.update_seconds = std::isnan(update_seconds) ? cost.update_seconds : update_seconds;
    }
    return cost;
  }

  double exchange_seconds(const MixedStage& stage, const Replicas& replicas, size_t other_type) override {
    const Job& job = setting_.types[replicas.type].job;
    const Cluster& cluster = setting_.types[replicas.type].cluster;
    const bool is_split =
        setting_.framework.splits_transfers || plain_layout(setting_, stage.tp, 1, 1).sequence_parallel;
    const auto bytes = static_cast<double>(checked_product({replicas.samples, job.sequence, job.model.hidden,
                                                            element_bytes(job.tensor_type())})) /
                       static_cast<double>(is_split ? stage.tp : 1);
    const bool between_nodes = other_type != replicas.type || cluster.devices > cluster.devices_per_node;
    const int64_t senders = busy_node_devices(stage, replicas.type);
    return send_seconds(other_type, replicas.type, between_nodes, senders, bytes) +
           send_seconds(replicas.type, other_type, between_nodes, senders, bytes);
  }

 private:
  struct Machine {
    Machine(const MixedSetting& setting, const Job& job, Cluster cluster)
        : estimator(std::move(cluster), setting.runs), model(job, estimator, setting.framework) {}

    Estimator estimator;
    StepModel model;
  };

  int64_t node_devices(size_t type) const { return setting_.types[type].cluster.devices_per_node; }

  int64_t busy_node_devices(const MixedStage& stage, size_t type) const {
    return std::min(node_devices(type), stage.devices_of(type));
  }

  /// A part of a node has its share of the node's network.
  StepModel& model_of(size_t type, int64_t devices_per_node) {
    std::unique_ptr<Machine>& machine = machines_[{type, devices_per_node}];
    if (!machine) {
      Cluster cluster = setting_.types[type].cluster;
      if (const int64_t busy = std::min(cluster.devices, cluster.devices_per_node);
          cluster.gpu && devices_per_node < busy) {
        cluster.set_network_rate(cluster.network().bytes_per_second *
                                 (static_cast<double>(devices_per_node) / static_cast<double>(busy)));
      }
      if (setting_.types.size() > 1) {
        // A link that joins several nodes does not reach those of another type.
        cluster.link().devices = 0;
      }
      cluster.devices_per_node = devices_per_node;
      machine = std::make_unique<Machine>(setting_, setting_.types[type].job, std::move(cluster));
    }
    return machine->model;
  }

  std::optional<double> estimated_layer_seconds(size_t type, int64_t tp, int64_t samples) {
    StepModel& model = model_of(type);
    const Step step =
        step_around(model, {tp, {{type, 1, samples}}, {}, 0, model.job().model.layers, true, true}, samples);
    const Placements placements = placements_of(step.layout, 0, model.cluster());
    double seconds = infinite_cost;
    for (const RepeatedBlock& repeated : step.stages.front().chunks.front().blocks) {
      if (repeated.block->key.kind != BlockKind::layer) {
        continue;
      }
      try {
        const PassTimes times = model.block_times(*repeated.block, placements);
        seconds = std::min(seconds, times.forward_seconds + times.backward_seconds);
      } catch (const MissingMeasurement&) {
        return std::nullopt;
      }
    }
    return seconds;
  }

  /// Describes one micro-batch of the stage, as if all its replicas were like this one. The stages around it
  /// are placeholders: each fills a node and does nothing.
  Step step_around(StepModel& model, const MixedStage& stage, int64_t samples) const {
    const Job& job = model.job();
    UniformLayout alone = plain_layout(setting_, stage.tp, stage.dp(), samples);
    alone.recompute = stage.recompute;
    Layout layout = to_stages(job, alone);
    Stage other = layout.stages.front();
    other.dp = ceil_div(model.cluster().devices_per_node, stage.tp);
    const auto add_other = [&](bool is_before, int64_t layers) {
      other.chunk_layers = {layers};
      layout.stages.insert(is_before ? layout.stages.begin() : layout.stages.end(), other);
    };
    layout.stages.front().chunk_layers = {stage.layers};
    if (!stage.is_first) {
      add_other(true, stage.first_layer);
    }
    if (!stage.is_last) {
      // Two stages put the head on another node than the embedding.
      add_other(false, 0);
      add_other(false, 0);
    }
    Step step = outline_step(job, std::move(layout), model.blocks());
    step.micro_batches = 1;
    for (size_t index = 0; index < step.stages.size(); ++index) {
      step.stages[index].chunks.front().transfer.reset();
      if (index != (stage.is_first ? 0 : 1)) {
        step.stages[index] = {{Chunk()}};
        step.layout.stages[index].chunk_layers = {0};
      }
    }
    return step;
  }

  /// The time for `senders` GPUs of a node to send `bytes` each.
  double send_seconds(size_t from, size_t to, bool between_nodes, int64_t senders, double bytes) {
    if (!between_nodes || !(setting_.types[from].has_given_network || setting_.types[to].has_given_network)) {
      if (const auto seconds = curve_seconds(links_, identities_[from], identities_[to], between_nodes,
                                             senders, bytes * static_cast<double>(senders))) {
        return *seconds;
      }
    }
    const DataType element = setting_.types[from].job.tensor_type();
    const Collective message{CollectiveKind::pt2pt, element,
                             ceil_div(std::llround(std::ceil(bytes)), element_bytes(element))};
    double seconds = 0;
    for (const size_t type : {from, to}) {
      StepModel& model = model_of(type);
      seconds = std::max(
          seconds,
          estimate_collective(message, model.cluster().place(GroupPlacement{2, between_nodes ? 2 : 1}),
                              Part::pipeline_transfers, model.estimator())
              .seconds(model.constants()));
    }
    return seconds;
  }

  /// The time of an all-reduce over the slowest link from this type, with no overlap. A node's replicas share
  /// the sending.
  double ring_seconds(const MixedStage& stage, size_t type, double bytes) {
    if (stage.dp() == 1) {
      return 0;
    }
    const int64_t senders = busy_node_devices(stage, type);
    const double ring_bytes = bytes * bus_factor(CollectiveKind::all_reduce, stage.dp());
    const double rail_bytes = ring_bytes * static_cast<double>(stage.tp) / static_cast<double>(senders);
    double seconds = senders > stage.tp ? send_seconds(type, type, false, senders, ring_bytes) : 0;
    for (const Replicas& others : stage.replicas) {
      if (others.type != type || stage.devices_of(type) > senders) {
        seconds = std::max(seconds, send_seconds(type, others.type, true, senders, rail_bytes));
      }
    }
    return seconds;
  }

  const MixedSetting& setting_;
  std::vector<LinkCurve> links_;
  std::vector<std::string> identities_;
  /// Indexed by GPU type. It is empty without layer profiles.
  std::vector<MeasuredLayers> measured_;
  std::map<std::pair<size_t, int64_t>, std::unique_ptr<Machine>> machines_;
  std::map<std::tuple<size_t, int64_t, int64_t>, std::optional<double>> layer_seconds_;
};

std::vector<Recompute> recomputes_of(const MixedSetting& setting) {
  const Job& job = setting.types.front().job;
  if (setting.layouts.recompute) {
    return {given_layout(job, {.recompute = setting.layouts.recompute}, setting.framework).recompute};
  }
  if (setting.profiled_model || job.model.has_experts()) {
    return {Recompute::none, Recompute::full};
  }
  const bool is_fused =
      std::ranges::all_of(setting.types, [](const TypedCluster& type) { return type.job.fused_attention; });
  return {Recompute::none, Recompute::selective({.core_attn = !is_fused, .mlp = is_fused}), Recompute::full};
}

std::vector<int64_t> tps_of(const MixedSetting& setting, const Recompute& recompute) {
  Job job = setting.types.front().job;
  job.global_batch = 1;
  std::vector<int64_t> tps;
  std::optional<std::string> violation;
  for (const int64_t tp : setting.layouts.tp ? std::vector{*setting.layouts.tp} : divisors(job.model.heads)) {
    UniformLayout layout = plain_layout(setting, tp, 1, 1);
    layout.recompute = recompute;
    violation = find_violation(job, layout);
    if (!violation) {
      tps.push_back(tp);
    }
  }
  if (tps.empty()) {
    throw InputError("{}", violation.value_or("no TP is valid")).about({"tp"});
  }
  return tps;
}

}  // namespace

UniformLayout plain_layout(const MixedSetting& setting, int64_t tp, int64_t dp, int64_t samples) {
  const Job& job = setting.types.front().job;
  const LayoutSpace& given = setting.layouts;
  return given_layout(job,
                      {.devices = tp * dp,
                       .tp = tp,
                       .micro_batch = samples,
                       .sequence_parallel = given.sequence_parallel.value_or(job.sequence % tp == 0),
                       .sharding = given.sharding,
                       .overlap_tensor_parallel = given.overlap_tensor_parallel,
                       .overlap_gradient_reduction = given.overlap_gradient_reduction,
                       .overlap_weight_gather = given.overlap_weight_gather},
                      setting.framework);
}

MixedProblem physical_problem(const MixedSetting& setting) {
  const Job& job = setting.types.front().job;
  const auto costs = std::make_shared<DeviceCosts>(setting);
  StepModel& model = costs->model_of(0);
  MixedProblem problem{
      .layers = job.model.layers,
      .has_equal_layers = !setting.profiled_model && model.blocks().layers().kinds().size() == 1,
      .global_batch = job.global_batch,
      .recomputes = recomputes_of(setting),
      .pp = setting.layouts.pp,
      .replica_samples = setting.layouts.micro_batch,
      .costs = costs};
  problem.tps = tps_of(setting, problem.recomputes.front());
  int64_t nodes = 0;
  for (const TypedCluster& type : setting.types) {
    const Cluster& cluster = type.cluster;
    problem.types.push_back({cluster.device, cluster.devices,
                             std::min(cluster.devices, cluster.devices_per_node), most_peak_bytes(cluster)});
    nodes += ceil_div(cluster.devices, cluster.devices_per_node);
  }
  problem.straggler_factor = model.straggler_factor(nodes * model.cluster().devices_per_node);
  return problem;
}

}  // namespace plumbline::inline model
