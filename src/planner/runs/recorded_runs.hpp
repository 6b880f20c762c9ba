#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "formats/run_table.hpp"
#include "model/timing/step_model.hpp"
#include "planner/inputs/problem.hpp"

namespace plumbline::inline planner {

bool names_a_profile(const std::string& file);

/// Reads a table of runs, one log of Megatron-LM, or a profile with trained steps. Throws InputError.
std::vector<TrainingRun> read_training_runs(const std::string& file, std::vector<std::string>& notes);

/// Fills in the settings that a run does not record with its framework's defaults.
void assume_as_recorded(const TrainingRun& run, const Framework& framework, Architecture& architecture,
                        LayoutSpace& space);

struct ModelledRun {
  std::shared_ptr<StepModel> model;
  UniformLayout layout;
};

/// Turns recorded runs into steps to estimate. It must outlive them.
class RunModeller {
 public:
  /// `defaults` has the profile, and the GPU and the network of runs that name none. Its framework replaces
  /// theirs.
  explicit RunModeller(PlanRequest defaults)
      : defaults_(std::move(defaults)),
        request_{.runs = std::move(defaults_.runs),
                 .calibrations = defaults_.calibrations,
                 .tiers = defaults_.tiers} {}

  /// A micro-batch, VPP or recompute that was not recorded is taken to be the best. Throws InputError.
  ModelledRun model(const TrainingRun& run);

 private:
  Estimator& estimator_for(const Cluster& cluster);

  PlanRequest defaults_;
  PlanRequest request_;
  std::map<std::tuple<std::string, int64_t, int64_t, double>, Estimator> estimators_;
};

}  // namespace plumbline::inline planner
