#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json/json.hpp"
#include "profile/plan_file.hpp"
#include "profile/records.hpp"

// Whole training steps beside their prediction, as `transformerbench --plan` stores and prints them.

namespace plumbline::inline profile {

/// The `operation` of a training step's key. A run has one row for each plan in its plan document, in order.
constexpr const char* training_operation = "training_step";

struct TrainedStep {
  /// The row's name is the layout, and its sweep point is "plan N". If its status is not ok, the other
  /// members may be empty.
  Measurement row;
  int64_t plan_number = 1;
  /// The pipeline stage that `parts` breaks down.
  int64_t stage = 0;
  std::vector<PartTime> parts;
  std::optional<double> predicted_seconds;
  std::vector<PartTime> predicted_parts;
  /// These two have an entry for each rank.
  std::vector<int64_t> peak_bytes;
  std::vector<int64_t> predicted_peak_bytes;
  /// These two have an entry for each step, including the warm-up.
  std::vector<double> losses;
  std::vector<double> gradient_norms;
  /// With expert parallelism, the most tokens that a rank received in one layer, divided by the mean.
  std::optional<double> routing_imbalance;
};

/// Stores the step as a measurement with metrics.
void add_trained_step(Run& run, const TrainedStep& step);
std::vector<TrainedStep> trained_steps(const Run& run);

/// Prints each step beside its prediction and, if there are several, which was fastest.
std::string trained_steps_text(const std::vector<TrainedStep>& steps);
/// The document has the first measured step's keys, and `plans` has the same keys for every step.
Json trained_steps_json(const std::vector<TrainedStep>& steps);
Table trained_steps_table(const std::vector<TrainedStep>& steps);

/// The label that reports print for a step part's stored name, such as "GEMMs" for "products".
std::string part_label(std::string name);

}  // namespace plumbline::inline profile
