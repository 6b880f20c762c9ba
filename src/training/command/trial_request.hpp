#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/cli/options.hpp"
#include "harness/launch/machine.hpp"
#include "profile/plan_file.hpp"
#include "training/trainer.hpp"

namespace plumbline::inline training {

/// What is known of a plan before it runs.
struct TrialOutlook {
  /// In its file, from 1.
  int64_t number = 1;
  /// By stage.
  std::vector<int64_t> peak_bytes;
  /// If it cannot be run here: its row's status, and why.
  const char* status = status::ok;
  std::string refusal;
};

/// Which plans to train, and how.
struct TrialRequest {
  /// Only the chosen plans, and the job as it is trained.
  PlanFile file;
  /// One for each of those plans. At least one can be run.
  std::vector<TrialOutlook> outlooks;
  TrainingSettings settings;
  int64_t steps = 6;
  /// Whether the plans' times are to come from `file.profiles`, and not from the file.
  bool is_estimated_again = false;
  std::vector<std::string> warnings;
};

std::vector<Option> trial_options();

/// Allocates nothing on the device. Throws InputError.
TrialRequest read_trial_request(const Arguments& arguments, const Machine& machine);

/// Gives the plans their times if they are to be priced again, or adds a warning that says why they have
/// none. Throws InputError for a profile that cannot be read.
void estimate_trials(TrialRequest& request, const Machine& machine);

}  // namespace plumbline::inline training
