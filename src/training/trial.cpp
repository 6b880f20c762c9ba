#include "training/trial.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "core/text.hpp"
#include "harness/agreement.hpp"
#include "harness/summary.hpp"
#include "profile/keys.hpp"
#include "profile/trained_steps.hpp"

namespace plumbline {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TraceSpan, name, category, start_seconds, seconds)

namespace {

/// A device's own timer may hold work back, and a step includes the host's part.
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

/// What one rank saw, beside its times.
struct RankFindings {
  PartSeconds part_seconds{};
  int64_t peak_bytes = 0;
  std::vector<double> loss_terms;
  double routing_imbalance = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankFindings, part_seconds, peak_bytes, loss_terms, routing_imbalance)

double total_of(const PartSeconds& parts) { return std::accumulate(parts.begin(), parts.end(), 0.0); }

class StepWork : public TimedWork {
 public:
  StepWork(Trainer& trainer, int64_t untimed_steps, bool is_on_gpu)
      : trainer_(trainer), untimed_steps_(untimed_steps), is_on_gpu_(is_on_gpu) {}

  bool needs_set_up() const override { return true; }
  void set_up() override { trainer_.load_batch(); }
  std::optional<std::string> find_error() override { return std::nullopt; }

  void run() override {
    // The clock slows a GPU, so there it divides the last of the untimed steps.
    const int64_t step = std::ssize(norms);
    trainer_.clock().start(is_on_gpu_ ? step == std::max<int64_t>(untimed_steps_ - 1, 0)
                                      : step >= untimed_steps_);
    trainer_.compute_gradients();
    norms.push_back(trainer_.update());
    trainer_.clock().stop();
  }

  /// All ranks call it together.
  void after_step(bool keeps_spans) {
    loss_terms.push_back(trainer_.loss_term());
    if (trainer_.clock().is_on()) {
      accounts_.push_back(trainer_.clock().settle());
      if (!keeps_spans) {
        accounts_.back().spans = {};
      }
    }
  }

  StepAccount median_account() {
    const auto middle = accounts_.begin() + (std::ssize(accounts_) - 1) / 2;
    std::ranges::nth_element(accounts_, middle, {},
                             [](const StepAccount& of) { return total_of(of.part_seconds); });
    return *middle;
  }

  std::vector<double> loss_terms;
  std::vector<double> norms;

 private:
  Trainer& trainer_;
  int64_t untimed_steps_;
  bool is_on_gpu_;
  std::vector<StepAccount> accounts_;
};

/// All that sets two layouts of one job apart.
std::string label_of(const Job& job, const UniformLayout& layout) {
  const Stage stage = to_stages(job, layout).stages.front();
  UniformLayout plain = layout;
  plain.etp.reset();
  std::string label = layout_text(plain);
  const auto add_if = [&](bool applies, const std::string& words) { label += applies ? ", " + words : ""; };
  std::vector<std::string> chunks;
  for (const int64_t layers : pattern_of(job, layout).layers) {
    chunks.push_back(std::to_string(layers));
  }
  const bool has_copies = stage.dense_copies() * stage.expert_copies() > 1;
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

/// The mean over the ranks of the stage that the prediction is for, or else of the least idle, stretched to
/// the median step.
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
    step.parts.push_back({std::string(to_string(static_cast<Part>(part))),
                          sum.at(part) / total_of(sum) * step.row.time.median_seconds});
  }
}

void add_findings(const std::vector<RankFindings>& ranks, TrainedStep& step) {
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

void train(const TrialRequest& request, const Layout& layout, const Session::Services& services, Trace* trace,
           TrainedStep& step) {
  HostGroup& world = services.world;
  Device& device = *services.machine.device;
  const std::string& title = step.row.sweep_point;
  services.supervisor.begin("training " + title);
  device.memory().release_cached();
  device.memory().reset_peak();
  const RankGroups groups = open_groups(request.file.job, layout, world, device);
  const std::unique_ptr<Stream> stream = device.create_stream();
  std::optional<Trainer> trainer;
  agree(world, [&] {
    trainer.emplace(request.file.job, layout, request.settings, groups, device, *stream,
                    [&] { services.supervisor.note_progress(); });
  });

  const bool is_on_gpu = device.info().kind == "gpu";
  const int64_t untimed_steps = std::min<int64_t>(is_on_gpu ? 2 : 1, request.steps - 1);
  const bool is_traced = trace != nullptr && world.rank() % layout.stages.front().devices() == 0;
  StepWork work(*trainer, untimed_steps, is_on_gpu);
  WallTimer timer;
  Progress progress(services.progress_style, request.steps);
  const auto after_step = [&] {
    work.after_step(is_traced);
    services.supervisor.note_progress();
    const int64_t done = std::ssize(work.norms);
    progress.show(done, title, static_cast<double>(request.steps - done) * timer.elapsed_seconds());
  };
  const RankSamples own = sample(
      work,
      {.fixed_samples = request.steps - untimed_steps, .fixed_warm_up_calls = untimed_steps, .check = false},
      {world, *stream, timer, after_step, {}, &device});

  SamplesByRank samples;
  for (const std::string& bytes : world.all_gather(encode(own))) {
    samples.emplace(samples.size(), decode_samples(bytes));
  }
  step.row.check = "finite";
  step.row = summarize_together(step.row, samples, services.machine.ranks);
  step.gradient_norms = work.norms;
  const StepAccount account = work.median_account();
  const std::vector<RankFindings> findings =
      gather(&world, RankFindings{account.part_seconds, device.memory().peak_bytes(), work.loss_terms,
                                  trainer->routing_imbalance()});
  add_parts(findings, layout.pp(), step);
  add_findings(findings, step);
  if (is_traced) {
    add_tracks(gather(groups.hosts(Group::pipeline), account.spans),
               request.outlooks.size() > 1 ? title + ", " : "", *trace);
  }
}

}  // namespace

void run_trial(const TrialRequest& request, size_t index, Session& session, Trace* trace) {
  TrainedStep step = expected_step(request, index, session.services().machine);
  if (request.outlooks[index].refusal.empty()) {
    train(request, to_stages(request.file.job, request.file.plans[index].layout), session.services(), trace,
          step);
  }
  session.record([&](Run& run) { add_trained_step(run, step); });
}

}  // namespace plumbline
