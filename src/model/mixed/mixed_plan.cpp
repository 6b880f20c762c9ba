#include "model/mixed/mixed_plan.hpp"

#include <numeric>

#include "core/counts.hpp"

namespace plumbline::inline model {

int64_t MixedStage::dp() const {
  return std::accumulate(replicas.begin(), replicas.end(), int64_t{0},
                         [](int64_t sum, const Replicas& some) { return sum + some.count; });
}

int64_t MixedStage::samples() const {
  return std::accumulate(replicas.begin(), replicas.end(), int64_t{0},
                         [](int64_t sum, const Replicas& some) { return sum + some.count * some.samples; });
}

int64_t MixedStage::devices_of(size_t type) const {
  int64_t devices = 0;
  for (const Replicas& some : replicas) {
    devices += some.type == type ? some.count * tp : 0;
  }
  return devices;
}

TypeSet MixedStage::types() const {
  TypeSet set = 0;
  for (const Replicas& some : replicas) {
    set |= only_type(some.type);
  }
  return set;
}

StageLoad load_of(const MixedProblem& problem, const MixedStage& stage) {
  StageLoad load{.most_in_flight = std::numeric_limits<int64_t>::max()};
  for (const Replicas& replicas : stage.replicas) {
    const ReplicaCost cost = problem.costs->replica_cost(stage, replicas);
    const int64_t room_bytes = problem.types[replicas.type].most_peak_bytes - cost.peak_bytes;
    load = {std::max(load.pass_seconds, cost.pass_seconds),
            std::max(load.reduction_seconds, cost.reduction_seconds),
            std::max(load.update_seconds, cost.update_seconds),
            std::min(load.most_in_flight,
                     room_bytes < 0 ? 0 : 1 + room_bytes / std::max<int64_t>(cost.kept_bytes, 1))};
  }
  return load;
}

double exchange_seconds(const MixedProblem& problem, const MixedStage& stage, TypeSet others) {
  double seconds = 0;
  for (size_t type = 0; type < problem.types.size(); ++type) {
    if ((others & only_type(type)) == 0) {
      continue;
    }
    for (const Replicas& replicas : stage.replicas) {
      seconds = std::max(seconds, problem.costs->exchange_seconds(stage, replicas, type));
    }
  }
  return seconds;
}

MixedCost estimate_stages(const MixedProblem& problem, const std::vector<MixedStage>& stages) {
  MixedCost cost{.micro_batches = problem.global_batch / std::max<int64_t>(stages.front().samples(), 1)};
  StageTerms total;
  for (size_t index = 0; index < stages.size(); ++index) {
    const MixedStage& stage = stages[index];
    MixedStage plain = stage;
    plain.recompute = problem.recomputes.front();
    const StageLoad load = load_of(problem, stage);
    const StageTerms terms =
        terms_of(problem, load_of(problem, plain), load.pass_seconds,
                 stage.is_first ? 0 : exchange_seconds(problem, stage, stages[index - 1].types()),
                 stage.is_last ? 0 : exchange_seconds(problem, stage, stage.types()));
    total = total.then(terms);
    StageCost& own = cost.stages.emplace_back(
        StageCost{terms.sum, std::min(cost.micro_batches, static_cast<int64_t>(stages.size() - index))});
    cost.fits = cost.fits && own.in_flight <= load.most_in_flight;
    for (const Replicas& replicas : stage.replicas) {
      const ReplicaCost each = problem.costs->replica_cost(stage, replicas);
      own.peak_bytes.push_back(
          checked_sum({each.peak_bytes, checked_product({own.in_flight - 1, each.kept_bytes})}));
      cost.peak_bytes = std::max(cost.peak_bytes, own.peak_bytes.back());
    }
  }
  const StagePeaks weights = peak_weights(cost.micro_batches);
  cost.seconds = std::inner_product(weights.begin(), weights.end(), total.peaks.begin(), total.sum);
  return cost;
}

}  // namespace plumbline::inline model
