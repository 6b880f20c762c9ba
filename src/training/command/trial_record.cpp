#include "training/command/trial_record.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "core/text.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline training {
namespace {

/// Builds a label with every setting that distinguishes two layouts of one job. The label is part of a stored
/// key, by which runs are compared, so its spelling must not change.
std::string label_of(const Job& job, const UniformLayout& layout) {
  const Stage stage = to_stages(job, layout).stages.front();
  UniformLayout plain = layout;
  plain.etp.reset();
  plain.recompute = Recompute::none;
  std::string label = layout_text(plain);
  const auto add_if = [&](bool applies, const std::string& words) { label += applies ? ", " + words : ""; };
  std::vector<std::string> chunks;
  for (const int64_t layers : pattern_of(job, layout).layers) {
    chunks.push_back(std::to_string(layers));
  }
  const bool has_copies = stage.dense_copies() * stage.expert_copies() > 1;
  add_if(layout.recompute != Recompute::none, "recompute " + to_string(layout.recompute));
  add_if(stage.etp != stage.tp, fmt::format("ETP {}", stage.etp));
  add_if(std::set(chunks.begin(), chunks.end()).size() > 1, "layers " + join(chunks, "|"));
  add_if(layout.interleave_group > 0, fmt::format("groups of {}", layout.interleave_group));
  add_if(stage.tp > 1 && !stage.sequence_parallel, "no sequence parallelism");
  add_if(has_copies && layout.sharding == Sharding::none, "no distributed optimizer");
  add_if(has_copies && layout.overlaps.gradient_reduction,
         layout.overlaps.weight_gather ? "overlapped reduction and gather" : "overlapped reduction");
  add_if(layout.vpp > 1 && !layout.overlaps.pipeline, "blocking transfers");
  return label;
}

/// Averages the breakdown over the ranks of the predicted stage, or else of the least idle one, and scales it
/// to the median step.
void add_parts(const std::vector<RankFindings>& ranks, int64_t stages, TrainedStep& step) {
  std::vector<PartSeconds> sums(stages);
  for (size_t rank = 0; rank < ranks.size(); ++rank) {
    PartSeconds& sum = sums[rank * stages / ranks.size()];
    std::ranges::transform(sum, ranks[rank].part_seconds, sum.begin(), std::plus());
  }
  if (!step.predicted_seconds) {
    const auto idle_seconds = [](const PartSeconds& parts) {
      return parts[static_cast<size_t>(Part::pipeline_idle)];
    };
    step.stage = std::ranges::min_element(sums, {}, idle_seconds) - sums.begin();
  }
  const PartSeconds& sum = sums[step.stage];
  for (size_t part = 0; part < part_count; ++part) {
    step.parts.push_back(
        {std::string(to_string(static_cast<Part>(part))),
         sum.at(part) / std::accumulate(sum.begin(), sum.end(), 0.0) * step.row.time.median_seconds});
  }
}

}  // namespace

TrainedStep expected_step(const TrialRequest& request, size_t index, const Machine& machine) {
  const Job& job = request.file.job;
  const SavedPlan& plan = request.file.plans[index];
  const TrialOutlook& outlook = request.outlooks[index];
  const int64_t ranks = plan.layout.devices;
  std::set<std::string> hosts;
  for (const RankRecord& rank : machine.ranks) {
    hosts.insert(rank.host);
  }
  const std::string label = label_of(job, plan.layout);
  TrainedStep step{.row = {.key = {.operation = training_operation,
                                   .shape = fmt::format("layers={} hidden={} sequence={} global_batch={}",
                                                        job.model.layers, job.model.hidden, job.sequence,
                                                        job.global_batch),
                                   .data_type = std::string(to_string(job.precision)),
                                   .variant = fmt::format("{}: {}", job.model.name, label),
                                   .device = machine.ranks.front().device,
                                   .threads = machine.ranks.front().threads,
                                   .timing_mode = isolated_timing,
                                   .group = {ranks, std::ssize(hosts)}},
                           .family = family::composite,
                           .name = label,
                           .sweep_point = fmt::format("plan {}", outlook.number),
                           .flops = static_cast<int64_t>(std::min(model_flops(job), 0x1p62)),
                           .status = outlook.status,
                           .detail = outlook.refusal,
                           .oversubscribed = machine.oversubscribed},
                   .plan_number = outlook.number};
  for (int64_t rank = 0; rank < ranks && !outlook.peak_bytes.empty(); ++rank) {
    step.predicted_peak_bytes.push_back(outlook.peak_bytes[rank / (ranks / plan.layout.pp)]);
  }
  if (plan.trial) {
    step.predicted_seconds = plan.trial->seconds;
    step.predicted_parts = plan.trial->parts;
    step.stage = plan.trial->busiest_stage;
  }
  return step;
}

void add_findings(const std::vector<RankFindings>& ranks, int64_t stages, TrainedStep& step) {
  add_parts(ranks, stages, step);
  step.losses.resize(step.gradient_norms.size());
  for (const RankFindings& rank : ranks) {
    step.peak_bytes.push_back(rank.peak_bytes);
    std::ranges::transform(step.losses, rank.loss_terms, step.losses.begin(), std::plus());
    if (rank.routing_imbalance > step.routing_imbalance.value_or(0)) {
      step.routing_imbalance = rank.routing_imbalance;
    }
  }
  for (size_t index = 0; index < step.losses.size() && step.row.status == status::ok; ++index) {
    if (!std::isfinite(step.losses[index] + step.gradient_norms[index])) {
      step.row.status = status::wrong_data;
      step.row.detail = fmt::format("the loss or the gradient of step {} is not finite", index + 1);
    }
  }
}

}  // namespace plumbline::inline training
