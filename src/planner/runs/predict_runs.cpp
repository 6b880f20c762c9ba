#include "planner/runs/predict_runs.hpp"

#include "model/search/search.hpp"
#include "planner/inputs/assumptions.hpp"
#include "planner/mixed/mixed_setting.hpp"
#include "planner/plan/model_notes.hpp"

namespace plumbline::inline planner {

std::optional<double> PredictedRun::time_error() const {
  if (!forecast || !run.observed.step_seconds || run.observed.status != "ok") {
    return std::nullopt;
  }
  return forecast->step_seconds / *run.observed.step_seconds - 1;
}

std::optional<double> PredictedRun::memory_error() const {
  const Observation& seen = run.observed;
  if (!forecast || !seen.peak_bytes || !(seen.memory_kind.empty() || seen.memory_kind == "allocated")) {
    return std::nullopt;
  }
  return static_cast<double>(forecast->peak_bytes) / static_cast<double>(*seen.peak_bytes) - 1;
}

std::vector<PredictedRun> predict_runs(std::vector<TrainingRun> runs, PlanRequest defaults) {
  const LayerProfiles layer_profiles = take_layer_profiles(defaults.runs);
  RunModeller modeller(defaults);
  std::vector<PredictedRun> predicted;
  for (TrainingRun& run : runs) {
    PredictedRun& entry = predicted.emplace_back(PredictedRun{std::move(run)});
    if (!entry.run.refusal.empty()) {
      entry.refusal = entry.run.refusal;
      continue;
    }
    try {
      entry.forecast = forecast_by_stages(entry.run, defaults, layer_profiles);
      if (entry.forecast) {
        continue;
      }
      const auto [model, layout] = modeller.model(entry.run);
      const Plan plan = predict_layout(*model, layout);
      entry.forecast = {plan.time.seconds,
                        plan.time.low_seconds,
                        plan.time.high_seconds,
                        plan.memory.peak_bytes(),
                        verdict_on_fit({.cluster = model->cluster(), .framework = model->framework()},
                                       plan.needed_bytes() <= model->cluster().memory_bytes),
                        model->framework().name,
                        assumed_links({plan}, model->cluster())};
      for (std::string& note : entry.forecast->notes) {
        note = fmt::format("{}: {}", model->cluster().device, note);
      }
    } catch (const InputError& error) {
      entry.refusal = error.what();
    }
  }
  return predicted;
}

}  // namespace plumbline::inline planner
