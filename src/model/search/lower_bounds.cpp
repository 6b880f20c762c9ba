#include "model/search/lower_bounds.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/memory/memory.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline {
namespace {

template <typename Key, typename Value, typename Work>
const Value& remembered(std::map<Key, Value>& known, const Key& key, const Work& work) {
  const auto place = known.find(key);
  return place != known.end() ? place->second : known.emplace(key, work()).first->second;
}

void scale(BlockFloor& block, double samples, int64_t expert_parts) {
  // A few small tensors do not grow with the tokens.
  constexpr double growing_share = 0.99;
  block.forward_seconds *= samples;
  block.backward_seconds *= samples;
  block.kept_bytes *= samples * growing_share;
  block.workspace_bytes = block.rebuilt_bytes = 0;
  block.parameters.expert /= expert_parts;
  block.parameters.fp8_expert /= expert_parts;
}

Stage stage_of(const UniformLayout& layout) {
  return {.tp = layout.tp, .dp = layout.dp(), .cp = layout.cp, .ep = layout.ep, .etp = layout.expert_tp()};
}

/// Under sequence parallelism, which experts need.
int64_t own_tokens(const Job& job, const Shape& shape) {
  return job.sequence / (shape.tp * shape.cp) * shape.micro_batch;
}

double peak_bytes(const CountedBlock& block) {
  return static_cast<double>(std::max(block.memory.forward_peak_bytes, block.memory.backward_peak_bytes));
}

}  // namespace

size_t index_of(const LayerKind& kind) { return (kind.has_experts ? 2 : 0) + (kind.window > 0 ? 1 : 0); }

Floors::Floors(StepModel& model, const Choices& choices)
    : model_(model),
      worst_job_(model.cluster().margin.at_its_worst(model.job())),
      choices_(choices),
      without_experts_(model.job().model),
      without_shared_expert_(model.job().model) {
  for (int64_t layer = 0; layer < model.job().model.layers; ++layer) {
    const LayerKind& kind = model.blocks().run_at(layer).kind;
    kinds_.at(index_of(kind)) = kind;
    ++layer_counts_.at(index_of(kind));
  }
  without_experts_.mlp_width = without_experts_.experts.shared_width;
  without_experts_.mlp_bias = false;
  without_shared_expert_.experts.shared_width = 0;
}

Layout Floors::smallest_layout(const Shape& shape, const Recompute& recompute) const {
  UniformLayout layout = choices_.layout(shape, choices_.some_pp(), Sharding::optimizer);
  layout.devices = shape.least_devices();
  layout.pp = layout.vpp = 1;
  layout.split = {};
  layout.recompute = recompute;
  return to_stages(model_.job(), layout);
}

ModelFloor Floors::floor_of(const Layout& layout,
                            const std::function<PassTimes(const CountedBlock&)>& times_of) {
  const Job& job = model_.job();
  const Recompute& recompute = layout.stages.front().recompute;
  ModelFloor floor;
  const auto block_floor = [&](BlockKind kind, const LayerKind& layer, bool is_recomputed) {
    const auto block_of = [&](const Job& any) {
      return model_.blocks().block(block_key(kind, any, layout, layout.stages.front(), layer, is_recomputed));
    };
    const auto shared = block_of(worst_job_);
    const CountedBlock& block = *shared;
    // An overhead that the user gives takes the buffers' place.
    const int64_t buffer_bytes = job.runtime == Runtime::megatron && !model_.cluster().overhead_bytes
                                     ? gemm_buffer_bytes(job, {{Chunk{{{shared}}}}})
                                     : 0;
    const PassTimes times = times_of(*block_of(job));
    floor.running_bytes = std::max(floor.running_bytes, static_cast<double>(block.rebuilt_bytes));
    return BlockFloor{
        times.forward_seconds,
        times.backward_seconds,
        kind == BlockKind::head ? peak_bytes(block) : static_cast<double>(block.memory.kept_bytes),
        0,
        block.parameters,
        static_cast<double>(buffer_bytes + (kind == BlockKind::layer
                                                ? block.memory.backward_peak_bytes - block.memory.kept_bytes
                                                : 0)),
        static_cast<double>(block.rebuilt_bytes),
        static_cast<double>(block.forward.size() + block.backward.size())};
  };
  floor.embedding = block_floor(BlockKind::embedding, {}, false);
  floor.head = block_floor(BlockKind::head, {}, false);
  if (job.mtp_layers > 0) {
    const BlockFloor mtp =
        block_floor(BlockKind::mtp, model_.blocks().run_at(job.model.layers - 1).kind, false);
    floor.head.forward_seconds += static_cast<double>(job.mtp_layers) * mtp.forward_seconds;
    floor.head.backward_seconds += static_cast<double>(job.mtp_layers) * mtp.backward_seconds;
  }
  for (size_t kind = 0; kind < layer_kind_count; ++kind) {
    if (layer_counts_.at(kind) > 0) {
      BlockFloor& layer = floor.layers.at(kind);
      layer =
          block_floor(BlockKind::layer, kinds_.at(kind), recompute.granularity == RecomputeGranularity::full);
      layer.kept_bytes /=
          recompute.method == RecomputeMethod::uniform ? static_cast<double>(recompute.layers) : 1;
    }
  }
  return floor;
}

PassTimes Floors::time_at_peak_rate(const CountedBlock& block) const {
  const StepConstants& constants = model_.constants();
  const std::optional<CatalogueDevice>& device = model_.cluster().catalogue;
  const auto seconds_of = [&](const std::vector<Operation>& operations) {
    double seconds = 0;
    for (const Operation& operation : operations) {
      const auto* kernel = std::get_if<Kernel>(&operation.work);
      const bool is_attention = std::get_if<Attention>(kernel) != nullptr;
      // Context parallelism does not divide a window's work exactly.
      if (kernel != nullptr && device && (!is_attention || block.key.shape.layer.window == 0)) {
        const KernelFacts facts = describe(*kernel);
        seconds += static_cast<double>(facts.flops) / device->peak_flops_per_second(facts.type) *
                   (is_attention ? constants.attention_factor : constants.gemm_factor);
      }
    }
    return seconds;
  };
  return {seconds_of(block.forward), seconds_of(block.backward)};
}

ModelFloor Floors::scaled(const Shape& shape, const Recompute& recompute) {
  const Job& job = model_.job();
  const bool has_experts = !job.model.experts.layers.empty();
  ModelFloor floor = remembered(of_one_sample_, std::pair(shape.tp, recompute), [&] {
    return floor_of(smallest_layout({.tp = shape.tp, .etp = has_experts ? 1 : shape.tp}, recompute),
                    [&](const CountedBlock& block) { return time_at_peak_rate(block); });
  });
  // Our executor runs experts in two ways, which keep different tensors.
  const bool scales = job.runtime == Runtime::megatron || !has_experts;
  const double samples = scales ? static_cast<double>(shape.micro_batch) / static_cast<double>(shape.cp) : 0;
  scale(floor.embedding, samples, 1);
  scale(floor.head, samples, 1);
  for (BlockFloor& layer : floor.layers) {
    scale(layer, samples, shape.ep * shape.etp);
  }
  floor.running_bytes *= samples;
  return floor;
}

PassTimes Floors::time_of_part(const Architecture& model, const Shape& shape, const BlockShape& block,
                               LayerPart part) {
  const Placements placements = model_.placements(smallest_layout(shape, Recompute::none), 0);
  const Block described = layer_block(model, block, part);
  const auto seconds_of = [&](const std::vector<Operation>& operations) {
    return plumbline::total_seconds(
        charge_pass(estimate_pass(operations, placements, model_.estimator()), model_.constants(), false));
  };
  return {seconds_of(described.forward), seconds_of(described.backward)};
}

PassTimes Floors::time_beside_experts(const Shape& shape, size_t kind) {
  return remembered(
      beside_experts_, {shape.tp, shape.cp, shape.micro_batch, static_cast<int64_t>(kind)}, [&] {
        const Shape dense{shape.tp, shape.cp, shape.micro_batch};
        const Layout layout = smallest_layout(dense, Recompute::none);
        BlockShape block = block_key(BlockKind::layer, model_.job(), layout, layout.stages.front(),
                                     {false, kinds_.at(kind).window})
                               .shape;
        return time_of_part(without_experts_, dense, block,
                            without_experts_.mlp_width > 0 ? LayerPart::whole : LayerPart::attention);
      });
}

BlockShape Floors::expert_block(const Shape& shape, int64_t tokens) const {
  const Layout layout = smallest_layout({.ep = shape.ep, .etp = shape.etp}, Recompute::none);
  BlockShape block = block_key(BlockKind::layer, model_.job(), layout, layout.stages.front(), {true}).shape;
  block.sequence = tokens;
  return block;
}

PassTimes Floors::time_of_experts(const Shape& shape) {
  const int64_t tokens = own_tokens(model_.job(), shape);
  return remembered(of_experts_, {tokens, shape.ep, shape.etp}, [&] {
    return time_of_part(without_shared_expert_, {.ep = shape.ep, .etp = shape.etp},
                        expert_block(shape, tokens), LayerPart::mlp);
  });
}

double Floors::expert_traffic_seconds(const Shape& shape) {
  const auto of_one_token = [&] {
    BlockShape even = expert_block(shape, 1);
    even.routing_imbalance = 1;
    const Block block = layer_block(without_shared_expert_, even, LayerPart::mlp);
    const Layout layout = smallest_layout({.ep = shape.ep, .etp = shape.etp}, Recompute::none);
    std::vector<std::pair<Collective, GroupPlacement>> collectives;
    for (const auto* pass : {&block.forward, &block.backward}) {
      for (const Operation& operation : *pass) {
        if (const auto* work = std::get_if<GroupCollective>(&operation.work);
            work != nullptr && operation.overlap == Overlap::none) {
          collectives.emplace_back(work->collective, model_.placements(layout, 0)[work->group]);
        }
      }
    }
    return collectives;
  };
  const int64_t tokens = own_tokens(model_.job(), shape);
  return remembered(expert_traffic_, {tokens, shape.ep, shape.etp}, [&] {
    double seconds = 0;
    for (auto [collective, group] : remembered(traffic_of_one_token_, {shape.ep, shape.etp}, of_one_token)) {
      collective.elements *= tokens;
      seconds += estimate_collective(collective, group, Part::expert_communication, model_.estimator())
                     .seconds(model_.constants());
    }
    return seconds;
  });
}

double Floors::rough_seconds(const Shape& shape, double room_bytes) {
  ModelFloor floor = scaled(shape, Recompute::none);
  if (floor.running_bytes > room_bytes) {
    return std::numeric_limits<double>::infinity();
  }
  const double traffic_seconds = can_sketch() ? expert_traffic_seconds(shape) : 0;
  const StepConstants& constants = model_.constants();
  const double launch_seconds =
      std::min(constants.kernel_launch_seconds, 2 * constants.collective_launch_seconds);
  for (size_t kind = 0; kind < layer_kind_count; ++kind) {
    BlockFloor& layer = floor.layers.at(kind);
    layer.forward_seconds = std::max(layer.seconds() + (kinds_.at(kind).has_experts ? traffic_seconds : 0),
                                     layer.operations * launch_seconds);
    layer.backward_seconds = 0;
  }
  return total_seconds(floor);
}

bool Floors::can_sketch() const {
  return !model_.job().model.experts.layers.empty() && model_.job().runtime == Runtime::megatron;
}

ModelFloor Floors::sketched(const Shape& shape, const Recompute& recompute) {
  ModelFloor floor = scaled(shape, recompute);
  if (!can_sketch()) {
    return floor;
  }
  const ModelFloor plain = recompute == Recompute::none ? floor : scaled(shape, Recompute::none);
  const PassTimes experts = time_of_experts(shape);
  for (size_t kind = index_of({.has_experts = true}); kind < layer_kind_count; ++kind) {
    if (layer_counts_.at(kind) > 0) {
      BlockFloor& layer = floor.layers.at(kind);
      const PassTimes rest = time_beside_experts(shape, kind);
      layer.forward_seconds = rest.forward_seconds + experts.forward_seconds;
      const double repeated_seconds =
          recompute.granularity == RecomputeGranularity::full
              ? layer.forward_seconds
              : std::max(layer.backward_seconds - plain.layers.at(kind).backward_seconds,
                         recompute.modules.moe ? experts.forward_seconds : 0);
      layer.backward_seconds = rest.backward_seconds + experts.backward_seconds + repeated_seconds;
    }
  }
  return floor;
}

ModelFloor Floors::described(const Shape& shape, const Recompute& recompute) {
  const Layout layout = smallest_layout(shape, recompute);
  const Placements placements = model_.placements(layout, 0);
  return floor_of(layout, [&](const CountedBlock& block) { return model_.block_times(block, placements); });
}

void Floors::hold_state(const UniformLayout& layout, ModelFloor& floor) const {
  const Layout sharded{.sharding = layout.sharding};
  const Stage stage = stage_of(layout);
  const auto hold = [&](BlockFloor& block) {
    block.state_bytes =
        block.parameters.all() > 0
            ? static_cast<double>(state_of(model_.job(), sharded, stage, block.parameters).state_bytes())
            : 0;
  };
  hold(floor.head);
  if (layout.pp > 1 || !model_.job().model.tied_embeddings) {
    hold(floor.embedding);
  }
  std::for_each(floor.layers.begin(), floor.layers.end(), hold);
}

void Floors::add_traffic(const UniformLayout& layout, ModelFloor& floor) {
  const double loss = std::min(model_.constants().overlap_loss, 1.0);
  const auto with_traffic = [&](double own_seconds, double traffic_seconds) {
    return std::max(own_seconds, traffic_seconds) + loss * std::min(own_seconds, traffic_seconds);
  };
  for (size_t kind = 0; kind < layer_kind_count && layout.sharding >= Sharding::gradients; ++kind) {
    BlockFloor& layer = floor.layers.at(kind);
    if (layer_counts_.at(kind) == 0) {
      continue;
    }
    const std::array key{layout.tp,
                         layout.ep * layout.expert_tp(),
                         layout.pp,
                         static_cast<int64_t>(layout.sharding),
                         layer.parameters.dense,
                         layer.parameters.expert};
    const PassTimes traffic = remembered(traffic_, key, [&] {
      const Layout one{.stages = {stage_of(layout)}, .sharding = layout.sharding};
      return model_.shard_traffic_times(one, one.stages.front(), layer.parameters, model_.placements(one, 0));
    });
    layer.forward_seconds = with_traffic(layer.forward_seconds, traffic.forward_seconds);
    layer.backward_seconds = with_traffic(layer.backward_seconds, traffic.backward_seconds);
  }
}

double Floors::seconds_before_update(const UniformLayout& layout, int64_t micro_batches,
                                     const ModelFloor& floor, double step_seconds) {
  const std::array key{layout.tp, layout.ep, layout.expert_tp(), layout.pp,
                       static_cast<int64_t>(layout.sharding)};
  const UpdateTimes times = remembered(updates_, key, [&] {
    ParameterCounts counts = floor.embedding.parameters;
    counts.add(floor.head.parameters, 1);
    for (size_t kind = 0; kind < layer_kind_count; ++kind) {
      counts.add(floor.layers.at(kind).parameters, layer_counts_.at(kind));
    }
    const Layout one{.stages = {stage_of(layout)}, .sharding = layout.sharding, .overlaps = layout.overlaps};
    return model_.update_times(one, one.stages.front(), {counts.dense / layout.pp, counts.expert / layout.pp},
                               model_.placements(one, 0));
  });
  if (std::isinf(step_seconds)) {
    return step_seconds;
  }
  // A transfer hides behind one group of micro-batches at most, and a later stage's reduction also behind the
  // pipeline's draining. Some rank has the average parameters or more; the share allows for its kinds of
  // them.
  constexpr double sure_share = 0.9;
  const double turn_seconds = step_seconds *
                              static_cast<double>(std::max(layout.pp, layout.interleave_group)) /
                              static_cast<double>(micro_batches);
  const double loss = std::min(model_.constants().overlap_loss, 1.0);
  const double gather_seconds = std::max(loss * times.gather_seconds, times.gather_seconds - turn_seconds);
  const double late_seconds =
      layout.pp == 1 ? std::max(loss * times.reduction_seconds, times.reduction_seconds - turn_seconds) +
                           times.fixed_seconds
                     : std::max(0.0, times.reduction_seconds + times.fixed_seconds - 2 * turn_seconds);
  return step_seconds - sure_share * (gather_seconds + late_seconds);
}

double Floors::total_seconds(const ModelFloor& floor) const {
  double seconds = floor.embedding.seconds() + floor.head.seconds();
  for (size_t kind = 0; kind < layer_kind_count; ++kind) {
    seconds += static_cast<double>(layer_counts_.at(kind)) * floor.layers.at(kind).seconds();
  }
  return seconds;
}

}  // namespace plumbline
