#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "formats/trace.hpp"
#include "model/search/search.hpp"
#include "model/search/shrink.hpp"
#include "planner/inputs/problem.hpp"
#include "planner/plan/launch.hpp"

namespace plumbline::inline planner {

struct UsedRun {
  std::string id;
  /// The program, or an import's file and tool.
  std::string source;
  std::string state;
};

struct PlanResult {
  Problem problem;
  /// Of the model that was asked for, which may differ from the problem's.
  int64_t parameters = 0;
  Translation translation;
  /// A search has no plans if nothing fits. A prediction has one, which may not fit.
  SearchResult search;
  bool is_prediction = false;
  /// If nothing fits: what comes nearest, and what fits on the fewest devices.
  std::optional<SizedLayout> leanest;
  std::optional<SizedLayout> on_more_devices;
  /// The first plan's.
  EstimatedStep estimated;
  /// Of one step, and of one device; MFU is their ratio per second.
  double model_flops = 0;
  std::optional<double> peak_flops_per_second;
  /// The runs that the listed plans' times come from.
  std::vector<UsedRun> runs;
  Budget budget;
  /// With the prices that the plans rest on.
  std::optional<Estimator> estimator;

  bool fits() const;
  /// Of a plan of this result.
  double tokens_per_second(const Plan& plan) const;
};

/// Both throw InputError for a request that cannot be answered. In the second, a degree that is left out
/// is 1.
PlanResult plan(const PlanRequest& request);
PlanResult predict(const PlanRequest& request);

/// One cluster size of several. Without a result, `refusal` says why no layout is valid.
struct SizedResult {
  int64_t devices = 0;
  std::optional<PlanResult> result;
  std::string refusal;
};

/// Throws InputError if every size is refused.
std::vector<SizedResult> compare_sizes(PlanRequest request, const std::vector<int64_t>& device_counts);

/// The one with the most tokens per second, or else the last that has a result.
const PlanResult& fastest_of(const std::vector<SizedResult>& sizes);

/// A trial of the first plan on at most `devices`. Throws InputError, naming a count that would do, if none
/// fits the GPUs.
Trial fitting_trial(const PlanResult& result, int64_t devices);

/// The first plan's step. Throws InputError if it has too many passes to draw.
Trace trace_of(const PlanResult& result);

}  // namespace plumbline::inline planner
