#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/json/json.hpp"
#include "profile/records.hpp"
#include "workload/plan_file.hpp"

// Whole training steps beside their prediction, as `transformerbench --plan` stores and prints them.

namespace plumbline {

/// The operation in such a measurement's key. A run's rows are the plans of its plan document, in order.
constexpr const char* training_operation = "training_step";

struct TrainedStep {
  /// Its name is the layout, and its sweep point "plan N". With a status that is not ok, the rest may be
  /// empty.
  Measurement row;
  int64_t plan_number = 1;
  /// The stage that the parts are of.
  int64_t stage = 0;
  std::vector<PartTime> parts;
  std::optional<double> predicted_seconds;
  std::vector<PartTime> predicted_parts;
  /// By rank.
  std::vector<int64_t> peak_bytes;
  std::vector<int64_t> predicted_peak_bytes;
  /// By step, untimed ones included.
  std::vector<double> losses;
  std::vector<double> gradient_norms;
  /// With expert parallelism: the most tokens that a rank received in one layer, over the mean.
  std::optional<double> routing_imbalance;
};

/// As a measurement and its metrics.
void add_trained_step(Run& run, const TrainedStep& step);
std::vector<TrainedStep> trained_steps(const Run& run);

/// Each step's comparison, and if there are several, which won.
std::string trained_steps_text(const std::vector<TrainedStep>& steps);
/// The first measured step's keys, and `plans` with those of each.
Json trained_steps_json(const std::vector<TrainedStep>& steps);
Table trained_steps_table(const std::vector<TrainedStep>& steps);

}  // namespace plumbline
