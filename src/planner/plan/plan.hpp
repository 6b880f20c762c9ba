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
  /// The parameters of the requested model, which may differ from the problem's.
  int64_t parameters = 0;
  Translation translation;
  /// A search has no plans if nothing fits. A prediction has one, which may not fit.
  SearchResult search;
  bool is_prediction = false;
  /// If nothing fits, these are the layout with the least memory and the one that fits on the fewest devices.
  std::optional<SizedLayout> leanest;
  std::optional<SizedLayout> on_more_devices;
  /// The step of the first plan.
  EstimatedStep estimated;
  /// The FLOPs of one step and the peak rate of one device, from which MFU is computed.
  double model_flops = 0;
  std::optional<double> peak_flops_per_second;
  /// The runs that the listed plans' times come from.
  std::vector<UsedRun> runs;
  Budget budget;
  /// It holds the estimates that the plans were made from.
  std::optional<Estimator> estimator;

  bool fits() const;
  /// `plan` must be one of this result's plans.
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

/// Returns the result with the most tokens per second, or else the largest size that has a result.
const PlanResult& fastest_of(const std::vector<SizedResult>& sizes);

/// Returns a trial of the first plan on at most `devices`. If none fits, throws InputError and names a count
/// that would.
Trial fitting_trial(const PlanResult& result, int64_t devices);

/// Returns the timeline of the first plan's step. Throws InputError if it has too many passes to draw.
Trace trace_of(const PlanResult& result);

}  // namespace plumbline::inline planner
