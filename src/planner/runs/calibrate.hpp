#pragma once

#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "planner/runs/recorded_runs.hpp"

namespace plumbline::inline planner {

/// Fits the constants of each framework to its finished runs. `defaults` is as for RunModeller. Runs that
/// cannot be estimated are named in `notes`. Throws InputError if that leaves none.
std::vector<Calibration> calibrate_frameworks(const std::vector<TrainingRun>& runs, PlanRequest defaults,
                                              std::vector<std::string>& notes);

/// Describes the fit in one sentence.
std::string summary(const Calibration& calibration);

Report to_report(const std::vector<Calibration>& calibrations);

}  // namespace plumbline::inline planner
