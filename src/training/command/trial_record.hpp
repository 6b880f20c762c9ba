#pragma once

#include <cstdint>
#include <vector>

#include "profile/trained_steps.hpp"
#include "training/command/trial_request.hpp"

// From a request and the ranks' findings to what the profile stores.

namespace plumbline::inline training {

/// One of the request's plans before it has run: its key, and its prediction.
TrainedStep expected_step(const TrialRequest& request, size_t index, const Machine& machine);

/// What one rank saw, beside its times.
struct RankFindings {
  PartSeconds part_seconds{};
  int64_t peak_bytes = 0;
  /// By step.
  std::vector<double> loss_terms;
  double routing_imbalance = 0;
};

/// To a step that has its times and its gradient norms.
void add_findings(const std::vector<RankFindings>& ranks, int64_t stages, TrainedStep& step);

}  // namespace plumbline::inline training
