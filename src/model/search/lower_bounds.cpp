#include "model/search/lower_bounds.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>

#include "model/memory/memory.hpp"
#include "model/timing/token_exchange.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline model {
namespace {

template <typename Key, typename Value, typename Work>
const Value& remembered(std::map<Key, Value>& known, const Key& key, const Work& work) {
  const auto place = known.find(key);
  return place != known.end() ? place->second : known.emplace(key, work()).first->second;
}

void scale(BlockBound& block, double time_share, double byte_share, int64_t expert_parts) {
  block.forward_seconds *= time_share;
  block.backward_seconds *= time_share;
  block.kept_bytes *= byte_share;
  block.parameters.expert /= expert_parts;
  block.parameters.fp8_expert /= expert_parts;
  ParameterCounts& counts = block.parameters;
  counts.matrix_expert /= expert_parts;
  counts.frozen -= counts.frozen_expert - counts.frozen_expert / expert_parts;
  counts.frozen_expert /= expert_parts;
  counts.narrow_frozen_expert /= expert_parts;
}

Stage stage_of(const UniformLayout& layout) {
  return {.tp = layout.tp,
          .dp = layout.dp(),
          .cp = layout.cp,
          .ep = layout.ep,
          .etp = layout.expert_tp(),
          .replicas = layout.replicas};
}

/// Under sequence parallelism, which experts need.
int64_t own_tokens(const Job& job, const Shape& shape) {
  return job.sequence / (shape.tp * shape.cp) * shape.micro_batch;
}

}  // namespace

LowerBounds::LowerBounds(StepModel& model, const Choices& choices)
    : model_(model),
      worst_job_(model.cluster().margin.at_its_worst(model.job())),
      choices_(choices),
      without_experts_(model.job().model),
      without_shared_expert_(model.job().model) {
  if (!without_experts_.experts.beside_dense_mlp) {
    without_experts_.mlp_width = without_experts_.experts.shared_width;
  }
  without_experts_.mlp_bias = false;
  without_shared_expert_.experts.shared_width = 0;
}

UniformLayout LowerBounds::without_pipeline(const Shape& shape, const Recompute& recompute) const {
  UniformLayout layout = choices_.layout(shape, choices_.some_pp(), choices_.strongest_sharding());
  layout.replicas = 1;
  layout.devices = shape.least_devices();
  layout.pp = layout.vpp = 1;
  layout.split = {};
  layout.recompute = recompute;
  choices_.set_switches(layout);
  return layout;
}

Layout LowerBounds::smallest_layout(const Shape& shape, const Recompute& recompute) const {
  return to_stages(model_.job(), without_pipeline(shape, recompute));
}

ModelBound LowerBounds::bound_of(const Layout& layout,
                                 const std::function<PassTimes(const CountedBlock&, Pairing)>& times_of) {
  const Job& job = model_.job();
  const Recompute& recompute = layout.stages.front().recompute;
  ModelBound bound;
  const auto block_bound = [&](BlockKind kind, const LayerSpec& layer, bool is_recomputed) {
    const auto block_of = [&](const Job& any) {
      return model_.blocks()
          .block(block_key(kind, any, layout, layout.stages.front(), layer, is_recomputed))
          .get();
    };
    const CountedBlock& block = *block_of(worst_job_);
    const BlockMemory& memory = block.memory;
    const CountedBlock& timed = *block_of(job);
    const PassTimes times = times_of(timed, Pairing::paired);
    const PassTimes alone = timed.key.shape.overlap_expert_exchange ? times_of(timed, Pairing::alone) : times;
    bound.running_bytes = std::max(bound.running_bytes, static_cast<double>(block.rebuilt_bytes));
    if (kind == BlockKind::head) {
      bound.head_workspace_bytes = static_cast<double>(
          std::max(memory.forward_peak_bytes, memory.backward_peak_bytes) - memory.kept_bytes);
    }
    double launches = 0;
    for (const auto* pass : {&block.forward, &block.backward}) {
      for (const Operation& operation : *pass) {
        launches += host_work_of(operation, block.key.shape, job.model.experts).launches;
      }
    }
    // Any layer may be one of those that offload all that they keep.
    const bool may_offload = kind == BlockKind::layer && layout.tuning.offloaded_layers > 0;
    return BlockBound{times.forward_seconds,
                      times.backward_seconds,
                      may_offload ? 0 : static_cast<double>(memory.kept_bytes),
                      0,
                      block.parameters,
                      launches,
                      alone.forward_seconds - times.forward_seconds,
                      alone.backward_seconds - times.backward_seconds};
  };
  bound.embedding = block_bound(BlockKind::embedding, {}, false);
  bound.head = block_bound(BlockKind::head, {}, false);
  if (job.mtp_layers > 0) {
    const BlockBound mtp = block_bound(BlockKind::mtp, mtp_layer_spec(job.model), false);
    bound.head.forward_seconds += static_cast<double>(job.mtp_layers) * mtp.forward_seconds;
    bound.head.backward_seconds += static_cast<double>(job.mtp_layers) * mtp.backward_seconds;
  }
  for (const LayerList::Kind& kind : layers().kinds()) {
    bound.layers.push_back(
        block_bound(BlockKind::layer, kind.spec, recompute.granularity == RecomputeGranularity::full));
    if (recompute.method == RecomputeMethod::every) {
      // Any layer may be one that is recomputed, or one that is not.
      const double kept_bytes = bound.layers.back().kept_bytes;
      bound.layers.back() = block_bound(BlockKind::layer, kind.spec, false);
      bound.layers.back().kept_bytes = std::min(bound.layers.back().kept_bytes, kept_bytes);
    }
  }
  if (recompute.method == RecomputeMethod::uniform && recompute.layers > 1) {
    // A group keeps only what its first layer does, which may be of any kind.
    const double least_bytes = std::ranges::min(bound.layers, {}, &BlockBound::kept_bytes).kept_bytes;
    for (BlockBound& layer : bound.layers) {
      layer.kept_bytes = least_bytes / static_cast<double>(recompute.layers);
    }
  }
  return bound;
}

PassTimes LowerBounds::time_at_peak_rate(const CountedBlock& block) const {
  const StepConstants& constants = model_.constants();
  const std::optional<GpuSpec>& device = model_.cluster().gpu;
  const auto seconds_of = [&](const std::vector<Operation>& operations) {
    double seconds = 0;
    for (const Operation& operation : operations) {
      const auto* kernel = std::get_if<Kernel>(&operation.work);
      const bool is_attention = std::get_if<Attention>(kernel) != nullptr;
      // Context parallelism does not divide a window's work exactly.
      if (kernel != nullptr && device &&
          (!is_attention || (block.key.shape.layer.window == 0 && block.key.shape.document_length == 0))) {
        const KernelFacts facts = describe(*kernel);
        const bool is_fp4 = facts.type == DataType::fp8 && block.key.shape.fp8_recipe == Fp8Recipe::nvfp4;
        seconds +=
            static_cast<double>(facts.flops) * std::min(operation.traffic_ratio, 1.0) /
            std::max(device->peak_flops_per_second(facts.type), is_fp4 ? device->fp4_flops_per_second : 0) *
            (is_attention ? constants.attention_factor : constants.gemm_factor);
      }
    }
    return seconds;
  };
  return {seconds_of(block.forward), seconds_of(block.backward)};
}

ModelBound LowerBounds::scaled(const Shape& shape, const Recompute& recompute) {
  const Job& job = model_.job();
  const bool has_experts = job.model.has_experts();
  // A few tensors do not grow with the tokens, so a share of a large micro-batch's bytes is a lower bound for
  // a smaller one. This one is as large as it can be without overflowing a count of FLOPs.
  constexpr int64_t large_tokens = 1 << 20;
  const int64_t large = std::clamp<int64_t>(large_tokens / job.sequence, 1, job.global_batch);
  ModelBound bound = remembered(of_large_batch_, std::pair(shape.tp, recompute), [&] {
    return bound_of(
        smallest_layout({.tp = shape.tp, .micro_batch = large, .etp = has_experts ? 1 : shape.tp}, recompute),
        [&](const CountedBlock& block, Pairing) { return time_at_peak_rate(block); });
  });
  // Experts that run in place keep other tensors than those that are dispatched to.
  const bool scales = !job.library->runs_local_experts_in_place || !has_experts;
  // Merging an adapter into the experts takes as long for any micro-batch, so a larger one does not take
  // longer.
  const bool has_fixed_work =
      job.fine_tuning.has_lora() && has_experts && shape.micro_batch > shape.cp * large;
  const double time_share =
      has_fixed_work ? 1
      : scales       ? static_cast<double>(shape.micro_batch) / static_cast<double>(shape.cp * large)
                     : 0;
  const double byte_share = std::min(time_share, 1.0);
  scale(bound.embedding, time_share, byte_share, 1);
  scale(bound.head, time_share, byte_share, 1);
  for (BlockBound& layer : bound.layers) {
    scale(layer, time_share, byte_share, shape.ep * shape.etp);
  }
  bound.head_workspace_bytes *= byte_share;
  bound.running_bytes *= byte_share;
  return bound;
}

LowerBounds::PartTimes LowerBounds::time_of_part(const Architecture& model, const Shape& shape,
                                                 const BlockShape& block, LayerPart part) {
  const Placements placements = placements_of(smallest_layout(shape, Recompute::none), 0, model_.cluster());
  const Block described = layer_block(model, block, part);
  PartTimes times;
  for (const auto& [pass, seconds] : {std::pair(&described.forward, &PassTimes::forward_seconds),
                                      std::pair(&described.backward, &PassTimes::backward_seconds)}) {
    const EstimatedList estimated =
        estimate_pass(*pass, block, model.experts, placements, model_.estimator());
    for (const Contribution& contribution : pass_contributions(estimated, model_.constants())) {
      PassTimes& sum = contribution.operation->is_exchange() ? times.exchange : times.own;
      sum.*seconds += contribution.seconds;
    }
  }
  return times;
}

PassTimes LowerBounds::time_beside_experts(const Shape& shape, size_t kind) {
  return remembered(
      beside_experts_, {shape.tp, shape.cp, shape.micro_batch, static_cast<int64_t>(kind)}, [&] {
        const Shape dense{shape.tp, shape.cp, shape.micro_batch};
        const Layout layout = smallest_layout(dense, Recompute::none);
        LayerSpec without_experts = layers().kinds()[kind].spec;
        const bool has_experts = without_experts.has_experts();
        without_experts.feed_forward = has_experts ? FeedForward::dense : without_experts.feed_forward;
        BlockShape block =
            block_key(BlockKind::layer, model_.job(), layout, layout.stages.front(), without_experts).shape;
        if (!has_experts) {
          return time_of_part(model_.job().model, dense, block, LayerPart::whole).own;
        }
        const LayerPart part = without_experts_.mlp_width > 0 ? LayerPart::whole : LayerPart::attention;
        return has_part(without_experts, part) ? time_of_part(without_experts_, dense, block, part).own
                                               : PassTimes();
      });
}

BlockShape LowerBounds::expert_block(const Shape& shape, int64_t tokens) const {
  const Layout layout = smallest_layout({.ep = shape.ep, .etp = shape.etp}, Recompute::none);
  BlockShape block = block_key(BlockKind::layer, model_.job(), layout, layout.stages.front(),
                               {.feed_forward = FeedForward::experts})
                         .shape;
  block.sequence = tokens;
  return block;
}

LowerBounds::PartTimes LowerBounds::time_of_experts(const Shape& shape) {
  const int64_t tokens = own_tokens(model_.job(), shape);
  return remembered(of_experts_, {tokens, shape.ep, shape.etp}, [&] {
    return time_of_part(without_shared_expert_, {.ep = shape.ep, .etp = shape.etp},
                        expert_block(shape, tokens), LayerPart::mlp);
  });
}

double LowerBounds::expert_traffic_seconds(const Shape& shape, double computation_seconds) {
  const TokenTraffic& one = remembered(traffic_of_one_token_, {shape.ep, shape.etp}, [&] {
    const Layout layout = smallest_layout({.ep = shape.ep, .etp = shape.etp}, Recompute::none);
    TokenTraffic traffic{expert_block(shape, 1), placements_of(layout, 0, model_.cluster()), {}};
    // A capacity below the mean sends less than a token's share, which one token cannot show.
    if (traffic.shape.routing_imbalance < 1) {
      return traffic;
    }
    traffic.shape.routing_imbalance = 1;
    const Block block = layer_block(without_shared_expert_, traffic.shape, LayerPart::mlp);
    for (const auto* pass : {&block.forward, &block.backward}) {
      std::ranges::copy_if(*pass, std::back_inserter(traffic.exchanges), [](const Operation& operation) {
        return part_of(operation) == Part::expert_communication;
      });
    }
    return traffic;
  });
  const int64_t tokens = own_tokens(model_.job(), shape);
  const StepConstants& constants = model_.constants();
  const double seconds = remembered(expert_traffic_, {tokens, shape.ep, shape.etp}, [&] {
    std::vector<Operation> exchanges = one.exchanges;
    for (Operation& exchange : exchanges) {
      std::get<GroupCollective>(exchange.work).collective.elements *= tokens;
    }
    const EstimatedList estimated = estimate_pass(exchanges, one.shape, without_shared_expert_.experts,
                                                  one.placements, model_.estimator());
    return plumbline::total_seconds(pass_contributions(estimated, constants));
  });
  const bool may_hide = one.shape.overlap_expert_exchange || one.shape.overlap_shared_expert;
  return seconds * least_exposed_share(seconds, may_hide ? computation_seconds : 0, constants);
}

double LowerBounds::rough_seconds(const Shape& shape, double room_bytes) {
  ModelBound bound = scaled(shape, Recompute::none);
  if (bound.running_bytes > room_bytes) {
    return std::numeric_limits<double>::infinity();
  }
  const StepConstants& constants = model_.constants();
  const double launch_seconds =
      std::min(constants.kernel_launch_seconds, 2 * constants.collective_launch_seconds);
  for (size_t kind = 0; kind < bound.layers.size(); ++kind) {
    BlockBound& layer = bound.layers.at(kind);
    const bool exchanges = can_sketch() && layers().kinds()[kind].spec.has_experts();
    layer.forward_seconds =
        std::max(layer.seconds() + (exchanges ? expert_traffic_seconds(shape, layer.seconds()) : 0),
                 layer.launches * launch_seconds);
    layer.backward_seconds = 0;
  }
  return total_seconds(bound);
}

bool LowerBounds::can_sketch() const {
  const Job& job = model_.job();
  return job.model.has_experts() && job.library->has_all_to_all_dispatcher && !job.is_fine_tuning();
}

ModelBound LowerBounds::sketched(const Shape& shape, const Recompute& recompute) {
  ModelBound bound = scaled(shape, recompute);
  if (!can_sketch()) {
    return bound;
  }
  const ModelBound plain = recompute == Recompute::none ? bound : scaled(shape, Recompute::none);
  const auto [experts, exchange] = time_of_experts(shape);
  const Overlaps overlaps = without_pipeline(shape, recompute).overlaps;
  const bool is_full = recompute.granularity == RecomputeGranularity::full;
  const double forward_exchange = exchange.forward_seconds;
  const double backward_exchange =
      exchange.backward_seconds + (is_full || recompute.modules.moe ? forward_exchange : 0);
  for (size_t kind = 0; kind < bound.layers.size(); ++kind) {
    BlockBound& layer = bound.layers.at(kind);
    const PassTimes rest = time_beside_experts(shape, kind);
    if (!layers().kinds()[kind].spec.has_experts()) {
      const double repeated_seconds =
          is_full ? rest.forward_seconds : layer.backward_seconds - plain.layers.at(kind).backward_seconds;
      layer.forward_seconds = rest.forward_seconds;
      layer.backward_seconds = rest.backward_seconds + repeated_seconds;
    } else {
      layer.forward_seconds = rest.forward_seconds + experts.forward_seconds;
      const double repeated_seconds =
          is_full ? layer.forward_seconds
                  : std::max(layer.backward_seconds - plain.layers.at(kind).backward_seconds,
                             recompute.modules.moe ? experts.forward_seconds : 0);
      layer.backward_seconds = rest.backward_seconds + experts.backward_seconds + repeated_seconds;
      const double paired_share =
          least_exposed_share(forward_exchange + backward_exchange,
                              overlaps.expert_exchange ? layer.seconds() : 0, model_.constants());
      const auto add_exchange = [&](double& own_seconds, double seconds) {
        own_seconds +=
            seconds * (overlaps.shared_expert ? least_exposed_share(seconds, own_seconds, model_.constants())
                                              : paired_share);
      };
      add_exchange(layer.forward_seconds, forward_exchange);
      add_exchange(layer.backward_seconds, backward_exchange);
      layer.unpaired_forward_seconds = forward_exchange * (1 - paired_share);
      layer.unpaired_backward_seconds = backward_exchange * (1 - paired_share);
    }
  }
  return bound;
}

ModelBound LowerBounds::described(const Shape& shape, const Recompute& recompute) {
  const Layout layout = smallest_layout(shape, recompute);
  const Placements placements = placements_of(layout, 0, model_.cluster());
  return bound_of(layout, [&](const CountedBlock& block, Pairing pairing) {
    return model_.block_times(block, placements, pairing);
  });
}

void LowerBounds::add_unpaired(const UniformLayout& layout, int64_t micro_batches, ModelBound& bound) {
  const double share =
      layout.overlaps.expert_exchange ? filling_share(layout.pipeline(micro_batches), layout.pp - 1) : 1;
  for (BlockBound& layer : bound.layers) {
    layer.forward_seconds += share * layer.unpaired_forward_seconds;
    layer.backward_seconds += share * layer.unpaired_backward_seconds;
  }
}

void LowerBounds::hold_state(const UniformLayout& layout, ModelBound& bound) const {
  const Layout sharded{.sharding = layout.sharding};
  const Stage stage = stage_of(layout);
  const auto hold = [&](BlockBound& block) {
    // A rank rounds its share up once for all of its blocks, so a block's share is rounded down here.
    ParameterCounts counts = block.parameters;
    for (int64_t* count : {&counts.dense, &counts.fp8_dense}) {
      *count -= *count % stage.dense_copies();
    }
    for (int64_t* count : {&counts.expert, &counts.fp8_expert}) {
      *count -= *count > 0 ? *count % stage.expert_copies() : 0;
    }
    const int64_t dense_frozen = counts.frozen - counts.frozen_expert;
    counts.frozen_expert -= counts.frozen_expert % std::max<int64_t>(stage.expert_copies(), 1);
    counts.frozen = counts.frozen_expert + dense_frozen - dense_frozen % stage.dense_copies();
    const StateBytes state = state_of(model_.job(), sharded, stage, counts);
    // An Engine has few gradients yet when the activations are at their peak.
    block.state_bytes = static_cast<double>(
        state.state_bytes() - (model_.job().library->engine != nullptr ? state.gradient_bytes : 0));
  };
  hold(bound.head);
  // A rank that has both the embedding and the head holds a tied table once.
  if ((layout.pp > 1 && !layout.schedule->runs_backwards(1)) || !model_.job().model.tied_embeddings) {
    hold(bound.embedding);
  }
  std::for_each(bound.layers.begin(), bound.layers.end(), hold);
}

void LowerBounds::add_traffic(const UniformLayout& layout, ModelBound& bound) {
  const double loss = std::min(model_.constants().overlap_loss, 1.0);
  const auto with_traffic = [&](double own_seconds, double traffic_seconds) {
    return std::max(own_seconds, traffic_seconds) + loss * std::min(own_seconds, traffic_seconds);
  };
  const Sharding sharding = traffic_sharding(model_.job(), layout.sharding, layout.pp > 1);
  for (size_t kind = 0; kind < bound.layers.size() && sharding >= Sharding::gradients; ++kind) {
    BlockBound& layer = bound.layers.at(kind);
    const std::array key{layout.tp,
                         layout.ep * layout.expert_tp(),
                         layout.pp,
                         static_cast<int64_t>(layout.sharding),
                         layer.parameters.dense,
                         layer.parameters.expert,
                         layer.parameters.frozen,
                         layout.replicas};
    const PassTimes traffic = remembered(traffic_, key, [&] {
      const Layout one{.stages = {stage_of(layout)}, .sharding = layout.sharding};
      return model_.shard_traffic_times(one, one.stages.front(), layer.parameters,
                                        placements_of(one, 0, model_.cluster()));
    });
    layer.forward_seconds = with_traffic(layer.forward_seconds, traffic.forward_seconds);
    layer.backward_seconds = with_traffic(layer.backward_seconds, traffic.backward_seconds);
  }
}

double LowerBounds::seconds_before_update(const UniformLayout& layout, int64_t micro_batches,
                                          const ModelBound& bound, double step_seconds) {
  const std::array key{
      layout.tp,      layout.ep, layout.expert_tp(), layout.pp, static_cast<int64_t>(layout.sharding),
      layout.replicas};
  const UpdateTimes times = remembered(updates_, key, [&] {
    ParameterCounts counts = bound.embedding.parameters;
    counts.add(bound.head.parameters, 1);
    for (size_t kind = 0; kind < bound.layers.size(); ++kind) {
      counts.add(bound.layers[kind].parameters, layers().kinds()[kind].count);
    }
    // Some rank has at least the average of each kind of parameter, but perhaps no rank has that of both.
    counts.dense = layout.pp > 1 && counts.expert > 0 ? 0 : counts.dense;
    const Layout one{.stages = {stage_of(layout)},
                     .sharding = traffic_sharding(model_.job(), layout.sharding, layout.pp > 1),
                     .overlaps = layout.overlaps};
    ParameterCounts mean{counts.dense / layout.pp, counts.expert / layout.pp};
    if (model_.job().fp8_weights) {
      // Any of them may be among those that are gathered in fp8, which is quickest if all are.
      mean.fp8_dense = mean.dense;
      mean.fp8_expert = mean.expert;
    }
    return model_.update_times(one, one.stages.front(), mean, placements_of(one, 0, model_.cluster()));
  });
  if (std::isinf(step_seconds)) {
    return step_seconds;
  }
  // A transfer hides behind one group of micro-batches at most, and a later stage's reduction also behind the
  // pipeline's draining.
  const double turn_seconds = step_seconds *
                              static_cast<double>(std::max(layout.pp, layout.pipeline().group())) /
                              static_cast<double>(micro_batches);
  const double loss = std::min(model_.constants().overlap_loss, 1.0);
  const double gather_seconds = std::max(loss * times.gather_seconds, times.gather_seconds - turn_seconds);
  const double late_seconds =
      layout.pp == 1 ? std::max(loss * times.reduction_seconds, times.reduction_seconds - turn_seconds) +
                           times.fixed_seconds
                     : std::max(0.0, times.reduction_seconds + times.fixed_seconds - 2 * turn_seconds);
  return step_seconds - gather_seconds - late_seconds;
}

double LowerBounds::step_seconds(const Shape& shape, double micro_batch_seconds) const {
  const double calls = static_cast<double>(model_.job().global_batch) /
                       static_cast<double>(shape.micro_batch) * static_cast<double>(shape.tp * shape.cp) /
                       static_cast<double>(choices_.devices());
  return calls * micro_batch_seconds * model_.straggler_factor(choices_.devices());
}

double LowerBounds::total_seconds(const ModelBound& bound) const {
  double seconds = bound.embedding.seconds() + bound.head.seconds();
  for (size_t kind = 0; kind < bound.layers.size(); ++kind) {
    seconds += static_cast<double>(layers().kinds()[kind].count) * bound.layers.at(kind).seconds();
  }
  return seconds;
}

}  // namespace plumbline::inline model
