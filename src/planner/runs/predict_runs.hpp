#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "formats/layer_profiles.hpp"
#include "planner/runs/recorded_runs.hpp"

namespace plumbline::inline planner {

struct RunForecast {
  double step_seconds = 0;
  double low_seconds = 0;
  double high_seconds = 0;
  int64_t peak_bytes = 0;
  /// It is absent if the framework's memory is not modelled, and the estimate fits.
  std::optional<bool> fits;
  std::string framework;
  /// The GPU and the links that were assumed for it.
  std::vector<std::string> notes;
};

struct PredictedRun {
  TrainingRun run;
  /// If there is no forecast, `refusal` says why.
  std::optional<RunForecast> forecast;
  std::string refusal;

  /// These return predicted / measured - 1, if both are known and comparable.
  std::optional<double> time_error() const;
  std::optional<double> memory_error() const;
};

/// `defaults` is as for RunModeller.
std::vector<PredictedRun> predict_runs(std::vector<TrainingRun> runs, PlanRequest defaults);

/// The report includes the errors, for the runs that were measured.
Report to_report(const std::vector<PredictedRun>& runs);

/// Predicts a run that has a `placement`, or whose model and GPU have layer profiles, and returns nothing for
/// any other. `defaults` is as for RunModeller. Throws InputError.
std::optional<RunForecast> forecast_by_stages(const TrainingRun& run, const PlanRequest& defaults,
                                              const LayerProfiles& layer_profiles);

}  // namespace plumbline::inline planner
