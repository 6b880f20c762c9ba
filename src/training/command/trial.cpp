#include "training/command/trial.hpp"

#include <algorithm>
#include <list>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backend/cpu/host_memory.hpp"
#include "harness/launch/agreement.hpp"
#include "harness/summary.hpp"
#include "training/command/trial_record.hpp"

namespace plumbline::inline training {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TraceSpan, name, category, start_seconds, seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFindings, part_seconds, peak_bytes, loss_terms, routing_imbalance)

namespace {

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
  std::vector<Value> all;
  for (const std::string& theirs : group->all_gather(bytes)) {
    all.push_back(nlohmann::json::from_cbor(theirs).get<Value>());
  }
  return all;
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
        groups_(open_groups(request.file.job, layout_, services.world, device_)),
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
