#include "workload/layout/layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "core/counts.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline workload {
namespace {

int64_t first_rank(const Layout& layout, int64_t stage) {
  return std::accumulate(layout.stages.begin(), layout.stages.begin() + stage, int64_t{0},
                         [](int64_t rank, const Stage& earlier) { return rank + earlier.devices(); });
}

}  // namespace

RankGroups groups_of(Group group, const Layout& layout, int64_t stage_index) {
  const Stage& stage = layout.stages.at(stage_index);
  const int64_t first = first_rank(layout, stage_index);
  const int64_t last_stage = layout.pp() - 1;
  const auto inside = [&](int64_t size, int64_t stride) {
    return RankGroups{first, size, stride, stride, stage.devices() / (size * stride)};
  };
  const auto with_first_stage = [&](int64_t other) {
    return RankGroups{0, 2, first_rank(layout, other), stage.devices(), 1};
  };
  switch (group) {
    case Group::tensor: return inside(stage.tp, 1);
    case Group::context: return inside(stage.cp, stage.tp);
    case Group::data: return inside(stage.dense_copies(), stage.tp);
    case Group::expert_tensor: return inside(stage.etp, 1);
    case Group::expert: return inside(stage.ep, stage.etp);
    case Group::expert_data: return inside(stage.expert_copies(), stage.etp * stage.ep);
    case Group::replica: return inside(stage.replicas, stage.devices() / stage.replicas);
    case Group::pipeline:
      return stage_index == last_stage ? with_first_stage(last_stage)
                                       : RankGroups{first, 2, stage.devices(), stage.devices(), 1};
    case Group::embedding:
      return layout.slice ? RankGroups{0, 2, layout.slice->devices - 1}
                          : with_first_stage(stage_index == 0 ? last_stage : stage_index);
    case Group::world: break;
  }
  return {0, layout.slice ? layout.slice->devices : first_rank(layout, layout.pp())};
}

ContextExchange default_context_exchange(const Architecture& model) {
  if (model.attention_sinks) {
    return ContextExchange::all_to_all;
  }
  const bool is_sparse = std::ranges::any_of(
      model.other_mixers, [](const MixerLayers& use) { return use.mixer->name == "sparse_attention"; });
  return model.window_layers.empty() && !is_sparse ? ContextExchange::ring : ContextExchange::all_gather;
}

std::string_view to_string(ContextExchange exchange) {
  constexpr std::array<std::string_view, 3> names{"p2p", "all_gather", "a2a"};
  return names.at(static_cast<size_t>(exchange));
}

int64_t Stage::layers() const {
  return std::accumulate(chunk_layers.begin(), chunk_layers.end(), int64_t{0});
}

bool Layout::has_ends_apart() const {
  return slice.has_value() || pipeline().head_stage() > 0 ||
         std::any_of(stages.begin() + 1, stages.end(),
                     [](const Stage& stage) { return stage.mtp_layers > 0; });
}

PipelinePattern pattern_of(const Job& job, const UniformLayout& layout) {
  const LayerSplit& split = layout.split;
  if (split.pattern) {
    return *split.pattern;
  }
  const int64_t chunks = layout.pp * layout.vpp;
  const int64_t embedding = split.counts_embedding ? 1 : 0;
  const int64_t loss = split.counts_loss ? 1 : 0;
  const int64_t other_ranks =
      layout.pp - (split.first_stage_layers ? 1 : 0) - (split.last_stage_layers ? 1 : 0);
  const int64_t other_layers = job.model.layers + embedding + loss - split.first_stage_layers.value_or(0) -
                               split.last_stage_layers.value_or(0);
  std::vector<int64_t> layers(chunks, other_ranks > 0 ? other_layers / other_ranks / layout.vpp : 0);
  const PipelineShape pipeline = layout.pipeline();
  for (int64_t chunk = 0; chunk < layout.vpp; ++chunk) {
    if (split.first_stage_layers) {
      layers[pipeline.number_of({0, chunk})] = *split.first_stage_layers / layout.vpp;
    }
    if (split.last_stage_layers) {
      layers[pipeline.number_of({layout.pp - 1, chunk})] = *split.last_stage_layers / layout.vpp;
    }
  }
  layers.front() -= embedding;
  layers.back() -= loss;
  return {std::move(layers), job.mtp_layers, job.mtp_layers > 0 ? chunks - 1 : 0};
}

Layout to_stages(const Job& job, const UniformLayout& layout) {
  const PipelinePattern pattern = pattern_of(job, layout);
  std::vector stages(layout.pp, Stage{.chunk_layers = std::vector<int64_t>(layout.vpp),
                                      .tp = layout.tp,
                                      .dp = layout.dp(),
                                      .cp = layout.cp,
                                      .ep = layout.ep,
                                      .etp = !job.model.has_experts() ? layout.tp : layout.expert_tp(),
                                      .sequence_parallel = layout.sequence_parallel && layout.tp > 1,
                                      .recompute = layout.recompute,
                                      .replicas = layout.replicas});
  const PipelineShape pipeline = layout.pipeline();
  for (int64_t number = 0; number < std::ssize(pattern.layers); ++number) {
    const auto [stage, chunk] = pipeline.place_of(number);
    stages[stage].chunk_layers[chunk] = pattern.layers[number];
  }
  stages[pipeline.place_of(pattern.mtp_chunk).stage].mtp_layers = pattern.mtp_layers;
  return {std::move(stages),
          layout.micro_batch,
          layout.sharding,
          layout.interleave_group,
          layout.context_exchange,
          layout.overlaps,
          layout.schedule,
          std::nullopt,
          layout.tuning};
}

std::optional<UniformLayout> to_uniform(const Layout& layout) {
  const Stage& first = layout.stages.front();
  PipelinePattern pattern{std::vector<int64_t>(layout.pp() * layout.vpp())};
  for (int64_t index = 0; index < layout.pp(); ++index) {
    const Stage& stage = layout.stages[index];
    Stage alike = first;
    alike.chunk_layers = stage.chunk_layers;
    alike.mtp_layers = stage.mtp_layers;
    if (stage != alike || std::ssize(stage.chunk_layers) != layout.vpp()) {
      return std::nullopt;
    }
    for (int64_t chunk = 0; chunk < layout.vpp(); ++chunk) {
      pattern.layers[layout.pipeline().number_of({index, chunk})] = stage.chunk_layers[chunk];
    }
    if (stage.mtp_layers > 0) {
      pattern.mtp_layers += stage.mtp_layers;
      pattern.mtp_chunk = layout.pipeline().number_of({index, layout.vpp() - 1});
    }
  }
  return UniformLayout{.devices = checked_product({first.tp, first.cp, first.dp, layout.pp()}),
                       .tp = first.tp,
                       .pp = layout.pp(),
                       .micro_batch = layout.micro_batch,
                       .recompute = first.recompute,
                       .sequence_parallel = first.sequence_parallel,
                       .sharding = layout.sharding,
                       .cp = first.cp,
                       .ep = first.ep,
                       .etp = first.etp != first.tp ? std::optional(first.etp) : std::nullopt,
                       .vpp = layout.vpp(),
                       .interleave_group = layout.interleave_group,
                       .split = {.pattern = std::move(pattern)},
                       .context_exchange = layout.context_exchange,
                       .overlaps = layout.overlaps,
                       .schedule = layout.schedule,
                       .tuning = layout.tuning,
                       .replicas = first.replicas};
}

std::string layout_text(const UniformLayout& layout) {
  const auto if_used = [](const char* name, int64_t degree) {
    return degree > 1 ? fmt::format(", {} {}", name, degree) : "";
  };
  return fmt::format(
      "TP {}, PP {}, DP {}{}{}{}{}, micro-batch {}{}{}{}", layout.tp, layout.pp, layout.dp(),
      if_used("CP", layout.cp), if_used("EP", layout.ep), if_used("ETP", layout.etp.value_or(1)),
      if_used("VPP", layout.vpp), layout.micro_batch,
      layout.recompute != Recompute::none ? ", " + recompute_text(layout.recompute) : "",
      if_used("ZeRO", static_cast<int64_t>(layout.sharding)) + if_used("replicas", layout.replicas),
      layout.has_default_schedule() ? "" : ", schedule " + layout.schedule_name());
}

}  // namespace plumbline::inline workload
