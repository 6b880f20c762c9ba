#include "training/command/trial.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <list>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "backend/cpu/host_memory.hpp"
#include "core/ranges.hpp"
#include "harness/launch/agreement.hpp"
#include "harness/summary.hpp"
#include "profile/hosts.hpp"
#include "profile/keys.hpp"
#include "profile/trained_steps.hpp"

namespace plumbline::inline training {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TraceSpan, name, category, start_seconds, seconds)

namespace {

/// What one rank measured, apart from its step times.
struct RankFindings {
  PartSeconds part_seconds{};
  int64_t peak_bytes = 0;
  /// This rank's share of the loss in each step.
  std::vector<double> loss_terms;
  double routing_imbalance = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFindings, part_seconds, peak_bytes, loss_terms, routing_imbalance)

/// Builds a label with every setting that distinguishes two layouts of one job. The label is part of a stored
/// key, by which runs are compared, so its spelling must not change.
std::string label_of(const Job& job, const UniformLayout& layout) {
  const Stage stage = to_stages(job, layout).stages.front();
  UniformLayout plain = layout;
  plain.etp.reset();
  plain.recompute = Recompute::none;
  std::string label = layout_text(plain);
  const auto add_if = [&](bool applies, const std::string& words) { label += applies ? ", " + words : ""; };
  const std::vector<int64_t> layers = pattern_of(job, layout).layers;
  const bool has_copies = stage.dense_copies() * stage.expert_copies() > 1;
  add_if(layout.recompute != Recompute::none, "recompute " + to_string(layout.recompute));
  add_if(stage.etp != stage.tp, fmt::format("ETP {}", stage.etp));
  add_if(std::set(layers.begin(), layers.end()).size() > 1, fmt::format("layers {}", fmt::join(layers, "|")));
  add_if(layout.interleave_group > 0, fmt::format("groups of {}", layout.interleave_group));
  add_if(stage.tp > 1 && !stage.sequence_parallel, "no sequence parallelism");
  add_if(has_copies && layout.sharding == Sharding::none, "no distributed optimizer");
  add_if(job.is_fine_tuning(), summary(job.fine_tuning, 0));
  add_if(has_copies && layout.overlaps.gradient_reduction && layout.sharding != Sharding::weights,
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

/// Returns a plan's record before it has run, with only its key and its prediction.
TrainedStep expected_step(const TrialRequest& request, size_t index, const Machine& machine) {
  const Job& job = request.file.job;
  const SavedPlan& plan = request.file.plans[index];
  const TrialOutlook& outlook = request.outlooks[index];
  const int64_t ranks = plan.layout.devices;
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
                                   .group = {ranks, Hosts(machine.ranks).count()}},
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

/// Adds the ranks' findings to a step that already has its times and gradient norms.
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

/// Uses the wall clock, because a step includes host time and a device timer may delay work.
class WallTimer : public Timer {
 public:
  void start(Stream& /*stream*/) override { since_start_ = {}; }
  void stop(Stream& stream) override {
    stream.synchronize();
    seconds_ = since_start_.seconds();
  }
  double elapsed_seconds() override { return seconds_; }
  double shortest_interval_seconds() const override { return 0; }

 private:
  Stopwatch since_start_;
  double seconds_ = 0;
};

/// CBOR, unlike JSON's text, carries a NaN.
template <typename Value>
std::vector<Value> gather(HostGroup* group, const Value& own) {
  if (group == nullptr) {
    return {own};
  }
  std::string bytes;
  nlohmann::json::to_cbor(nlohmann::json(own), bytes);
  return transformed(group->all_gather(bytes), [](const std::string& theirs) {
    return nlohmann::json::from_cbor(theirs).get<Value>();
  });
}

void add_tracks(std::vector<std::vector<TraceSpan>> stages, const std::string& prefix, Trace& trace) {
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (TraceSpan& span : stages[stage]) {
      span.track = trace.tracks.size();
      trace.spans.push_back(std::move(span));
    }
    trace.tracks.push_back(fmt::format("{}stage {}", prefix, stage + 1));
  }
}

/// One plan in training. All ranks make the same calls.
class Trial : private TimedWork {
 public:
  Trial(const TrialRequest& request, size_t index, const Session::Services& services, bool is_traced)
      : services_(services),
        device_(*services.machine.device),
        layout_(to_stages(request.file.job, request.file.plans[index].layout)),
        groups_(services.world, device_, layout_, request.file.job.model.tied_embeddings),
        stream_(device_.create_stream()),
        is_on_gpu_(device_.info().kind == "gpu"),
        is_traced_(is_traced && services.world.rank() % layout_.stages.front().devices() == 0),
        untimed_steps_(std::min<int64_t>(is_on_gpu_ ? 2 : 1, request.steps - 1)),
        step_(expected_step(request, index, services.machine)) {
    const int64_t others_bytes = device_.memory().live_bytes();
    agree(services.world, [&] {
      trainer_.emplace(request.file.job, layout_, request.settings, groups_, device_, *stream_,
                       [&supervisor = services.supervisor] { supervisor.note_progress(); });
    });
    resting_bytes_ = device_.memory().live_bytes() - others_bytes;
  }

  const std::string& title() const { return step_.row.sweep_point; }

  void train_one_step() {
    services_.supervisor.begin("a training step of " + title());
    MemoryPool& memory = device_.memory();
    const int64_t others_bytes = memory.live_bytes() - resting_bytes_;
    memory.reset_peak();
    const int64_t done = std::ssize(step_.gradient_norms);
    // The step clock slows a GPU, so on a GPU the breakdown comes from the last untimed step.
    is_clocked_ = is_on_gpu_ ? done == std::max<int64_t>(untimed_steps_ - 1, 0) : done >= untimed_steps_;
    WallTimer timer;
    RankSamples latest = sample(*this, {.fixed_samples = 1, .fixed_warm_up_calls = 0, .check = false},
                                {services_.world, *stream_, timer, [] {}, {}, &device_});
    if (done >= untimed_steps_) {
      crowded_steps_ += latest.waited_for_cpu ? 1 : 0;
      latest.seconds.insert(latest.seconds.begin(), samples_.seconds.begin(), samples_.seconds.end());
      samples_ = std::move(latest);
    }
    findings_.peak_bytes = std::max(findings_.peak_bytes, memory.peak_bytes() - others_bytes);
    findings_.loss_terms.push_back(trainer_->loss_term());
    if (is_clocked_) {
      accounts_.push_back(trainer_->clock().settle());
      if (!is_traced_) {
        accounts_.back().spans = {};
      }
    }
  }

  /// `prefix` goes before the names of this plan's tracks in the trace.
  TrainedStep finish(Trace* trace, const std::string& prefix) {
    samples_.waited_for_cpu = 2 * crowded_steps_ >= std::ssize(samples_.seconds);
    SamplesByRank by_rank;
    for (const std::string& bytes : services_.world.all_gather(encode(samples_))) {
      by_rank.emplace(by_rank.size(), decode_samples(bytes));
    }
    step_.row.check = "finite";
    step_.row = summarize_together(step_.row, by_rank, services_.machine.ranks);
    const auto median = accounts_.begin() + (std::ssize(accounts_) - 1) / 2;
    std::ranges::nth_element(accounts_, median, {}, [](const StepAccount& account) {
      return std::accumulate(account.part_seconds.begin(), account.part_seconds.end(), 0.0);
    });
    findings_.part_seconds = median->part_seconds;
    findings_.routing_imbalance = trainer_->routing_imbalance();
    add_findings(gather(&services_.world, findings_), layout_.pp(), step_);
    if (is_traced_) {
      add_tracks(gather(groups_.hosts(Group::pipeline), median->spans), prefix, *trace);
    }
    return step_;
  }

 private:
  bool needs_set_up() const override { return true; }
  void set_up() override { trainer_->load_batch(); }
  std::optional<std::string> find_error() override { return std::nullopt; }

  void run() override {
    trainer_->clock().start(is_clocked_);
    trainer_->compute_gradients();
    step_.gradient_norms.push_back(trainer_->update());
    trainer_->clock().stop();
  }

  const Session::Services& services_;
  Device& device_;
  Layout layout_;
  LayoutGroups groups_;
  std::unique_ptr<Stream> stream_;
  bool is_on_gpu_;
  bool is_traced_;
  int64_t untimed_steps_;
  TrainedStep step_;
  std::optional<Trainer> trainer_;
  /// The memory that the trainer holds between steps.
  int64_t resting_bytes_ = 0;
  bool is_clocked_ = false;
  int64_t crowded_steps_ = 0;
  RankSamples samples_;
  RankFindings findings_;
  std::vector<StepAccount> accounts_;
};

/// A shared host's speed drifts, so on CPUs the plans that fit in memory together take turns, one step each.
/// Returns the end of the group that starts at `first`.
size_t end_of_turns(const TrialRequest& request, size_t first, const Machine& machine) {
  // The pool also keeps each plan's released buffers.
  int64_t room_bytes = machine.planned_device.kind == "gpu" ? 0 : machine.usable_memory_bytes / 2;
  size_t end = first;
  for (; end < request.outlooks.size(); ++end) {
    room_bytes -= request.outlooks[end].refusal.empty() ? request.file.plans[end].peak_bytes : 0;
    if (room_bytes < 0) {
      break;
    }
  }
  return std::max(end, first + 1);
}

}  // namespace

void run_trials(const TrialRequest& request, Session& session, Trace* trace) {
  const Session::Services& services = session.services();
  if (services.machine.planned_device.kind != "gpu") {
    cpu::keep_freed_memory();
  }
  const std::vector<TrialOutlook>& outlooks = request.outlooks;
  const auto can_run = [](const TrialOutlook& outlook) { return outlook.refusal.empty(); };
  const int64_t all_steps = request.steps * std::ranges::count_if(outlooks, can_run);
  Progress progress(services.progress_style, all_steps);
  const Stopwatch elapsed;
  int64_t done = 0;
  for (size_t first = 0, end = 0; first < outlooks.size(); first = end) {
    end = end_of_turns(request, first, services.machine);
    services.supervisor.begin("setting up the training");
    services.machine.device->memory().release_cached();
    std::list<Trial> trials;
    for (size_t index = first; index < end; ++index) {
      if (can_run(outlooks[index])) {
        trials.emplace_back(request, index, services, trace != nullptr);
      }
    }
    for (int64_t step = 0; step < request.steps; ++step) {
      for (Trial& trial : trials) {
        if (done > 0) {
          progress.show(
              done, trial.title(),
              elapsed.seconds() * static_cast<double>(all_steps - done) / static_cast<double>(done));
        }
        trial.train_one_step();
        ++done;
      }
    }
    for (size_t index = first; index < end; ++index) {
      TrainedStep step = expected_step(request, index, services.machine);
      if (can_run(outlooks[index])) {
        step = trials.front().finish(trace, outlooks.size() > 1 ? trials.front().title() + ", " : "");
        trials.pop_front();
      }
      session.record([&](Run& run) { add_trained_step(run, step); });
    }
  }
}

}  // namespace plumbline::inline training
