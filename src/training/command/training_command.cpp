#include "training/command/training_command.hpp"

#include <nlohmann/json.hpp>

#include "core/cli/program.hpp"
#include "core/text.hpp"
#include "harness/launch/agreement.hpp"
#include "profile/trained_steps.hpp"
#include "training/command/trial.hpp"

namespace plumbline::inline training {
namespace {

/// Each rank read its own copy of the files, and ranks that disagree would hang.
void check_same_request(const TrialRequest& request, bool is_traced, HostGroup& world) {
  PlanFile shared{.job = request.file.job};
  for (const SavedPlan& plan : request.file.plans) {
    shared.plans.push_back({plan.layout});
  }
  const TrainingSettings& settings = request.settings;
  check_same_work(
      fmt::format("{} {} {} {} {} {} {}", to_document(shared), is_traced, request.steps, settings.seed,
                  settings.learning_rate, settings.has_fresh_batches, settings.bucket_elements.value_or(0)),
      world);
}

void estimate_and_run(TrialRequest& request, Session& session, Trace* trace) {
  const Session::Services& services = session.services();
  check_same_request(request, trace != nullptr, services.world);
  agree(services.world, [&] {
    if (services.world.rank() == 0) {
      estimate_trials(request, services.machine);
      for (const std::string& warning : request.warnings) {
        print_note("transformerbench: warning: " + warning);
      }
    }
  });
  session.record([&](Run& run) { run.documents[plan_document_name] = to_document(request.file); });
  run_trials(request, session, trace);
}

BenchmarkPlan plan_training(const Arguments& arguments, const Machine& machine) {
  const auto request = std::make_shared<TrialRequest>(read_trial_request(arguments, machine));
  const Job& job = request->file.job;
  BenchmarkPlan plan;
  std::shared_ptr<Trace> trace;
  if (const auto file = arguments.text("trace")) {
    trace = std::make_shared<Trace>(Trace{"Measured step of " + job.model.name});
    plan.extra_files[*file] = [trace](const Run&) { return to_trace_events(*trace); };
  }
  plan.measure = [request, trace](Session& session, const BenchmarkPlan&) {
    estimate_and_run(*request, session, trace.get());
  };
  plan.amend_report = [job](const Run& run, Report& report, Json& document) {
    const std::vector<TrainedStep> steps = trained_steps(run);
    report.text.insert(0, fmt::format("{}, sequence {}, global batch {}, {}\n", printable(summary(job.model)),
                                      job.sequence, job.global_batch, to_string(job.precision)));
    report.csv = to_csv({trained_steps_table(steps)});
    document.update({{"model", job.model.name},
                     {"layers", job.model.layers},
                     {"seq_length", job.sequence},
                     {"global_batch_size", job.global_batch}});
    document.update(trained_steps_json(steps));
  };
  return plan;
}

}  // namespace

Benchmark training_command() {
  return {
      {.name = "transformerbench",
       .summary = "Trains a model for a few steps on random tokens, under a saved plan or a layout that is "
                  "given, and prints its step time and memory beside the prediction.",
       .options = trial_options(),
       .examples = {"mpirun -n 2 transformerbench --plan plan.json",
                    "mpirun -n 2 transformerbench --plan plan.json --top 3 --trace measured.json",
                    "mpirun -n 2 transformerbench --train --model gpt2 --layers 4 --seq-length 256 --pp 2"}},
      plan_training};
}

}  // namespace plumbline::inline training
