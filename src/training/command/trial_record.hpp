#pragma once

#include <cstdint>
#include <vector>

#include "profile/trained_steps.hpp"
#include "training/command/trial_request.hpp"

// Turns a request and the ranks' measurements into the record that the profile stores.

namespace plumbline::inline training {

/// Returns a plan's record before it has run, with only its key and its prediction.
TrainedStep expected_step(const TrialRequest& request, size_t index, const Machine& machine);

/// What one rank measured, apart from its step times.
struct RankFindings {
  PartSeconds part_seconds{};
  int64_t peak_bytes = 0;
  /// This rank's share of the loss in each step.
  std::vector<double> loss_terms;
  double routing_imbalance = 0;
};

/// Adds the ranks' findings to a step that already has its times and gradient norms.
void add_findings(const std::vector<RankFindings>& ranks, int64_t stages, TrainedStep& step);

}  // namespace plumbline::inline training
