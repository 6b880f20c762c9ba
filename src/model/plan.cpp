#include "model/plan.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace plumbline::inline model {
namespace {

template <typename Item, typename Figure>
int64_t sum_over(const std::vector<Item>& items, Figure figure) {
  return std::transform_reduce(items.begin(), items.end(), int64_t{0}, std::plus(), figure);
}

}  // namespace

int64_t PlanStage::dp() const { return sum_over(replicas, std::mem_fn(&Replicas::count)); }

int64_t PlanStage::samples() const {
  return sum_over(replicas, [](const Replicas& some) { return some.count * some.samples; });
}

int64_t PlanStage::devices_of(size_t type) const {
  return tp * sum_over(replicas, [&](const Replicas& some) { return some.type == type ? some.count : 0; });
}

TypeSet PlanStage::types() const {
  return std::transform_reduce(replicas.begin(), replicas.end(), TypeSet{0}, std::bit_or(),
                               [](const Replicas& some) { return only_type(some.type); });
}

std::vector<PlanStage> stages_of(const Job& job, const UniformLayout& layout) {
  std::vector<PlanStage> stages;
  int64_t first_layer = 0;
  for (const Stage& stage : to_stages(job, layout).stages) {
    stages.push_back({stage.tp,
                      {{0, stage.dp, layout.micro_batch}},
                      stage.recompute,
                      first_layer,
                      stage.layers(),
                      stages.empty()});
    first_layer += stage.layers();
  }
  stages.back().is_last = true;
  return stages;
}

int64_t Plan::devices_of(size_t type) const {
  return (layout ? layout->cp : 1) *
         sum_over(stages, [&](const PlanStage& stage) { return stage.devices_of(type); });
}

int64_t Plan::devices() const {
  return (layout ? layout->cp : 1) *
         sum_over(stages, [](const PlanStage& stage) { return stage.tp * stage.dp(); });
}

TypeSet Plan::types() const {
  return std::transform_reduce(stages.begin(), stages.end(), TypeSet{0}, std::bit_or(),
                               std::mem_fn(&PlanStage::types));
}

DeviceNeed device_need(const StageMemory& memory, const Cluster& cluster) {
  return {memory, rank_need(memory, cluster.reserve()).needed_bytes() - memory.peak_bytes()};
}

int64_t most_peak_bytes(const Cluster& cluster, bool is_alone) {
  const int64_t room_bytes = cluster.memory_bytes - cluster.margin.free_bytes(cluster.memory_bytes) -
                             cluster.overhead_bytes.value_or(context_bytes(cluster.is_gpu, is_alone));
  int64_t fitting = -1;
  for (int64_t failing = cluster.memory_bytes + 1; failing - fitting > 1;) {
    const int64_t middle = fitting + (failing - fitting) / 2;
    (middle + slack_bytes(middle) <= room_bytes ? fitting : failing) = middle;
  }
  return fitting;
}

SizedLayout size_layout(StepModel& model, const UniformLayout& layout) {
  const Cluster& cluster = model.cluster();
  const FitCheck check(model.blocks(), cluster.reserve(), cluster.memory_bytes, cluster.margin);
  const RankNeed fullest = std::ranges::max(check.needs(model.job(), layout), {}, &RankNeed::needed_bytes);
  return {device_need(fullest.memory, cluster), layout, check.required_bytes(model.job(), layout)};
}

Plan predict_layout(StepModel& model, const UniformLayout& layout) {
  const SizedLayout sized = size_layout(model, layout);
  const int64_t capacity_bytes = model.cluster().memory_bytes;
  const Step step = model.outline(layout);
  StepTime time = explain_step(model, step);
  return {sized,
          stages_of(model.job(), layout),
          layout,
          "",
          step.micro_batches,
          capacity_bytes - sized.needed_bytes(),
          sized.required_bytes <= capacity_bytes,
          std::move(time)};
}

}  // namespace plumbline::inline model
