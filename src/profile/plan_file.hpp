#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hardware/topology.hpp"
#include "workload/layout/layout.hpp"

// What `--save-plan` writes and `transformerbench --plan` runs. docs/training.md gives the format.

namespace plumbline::inline profile {

constexpr int64_t plan_format_version = 1;

/// The name of a plan file's text among a run's documents.
constexpr const char* plan_document_name = "plan";

struct PartTime {
  /// Such as "tp_communication".
  std::string name;
  double seconds = 0;

  bool operator==(const PartTime&) const = default;
};

/// A step as our own executor is expected to run it.
struct TrialForecast {
  double seconds = 0;
  /// The stage that `parts` describes. The parts add up to `seconds`.
  int64_t busiest_stage = 0;
  std::vector<PartTime> parts;

  bool operator==(const TrialForecast&) const = default;
};

struct SavedPlan {
  UniformLayout layout;
  /// The step time under the file's framework. A plan saved by `planner memory` has none.
  std::optional<double> step_seconds;
  int64_t peak_bytes = 0;
  std::optional<TrialForecast> trial;
  /// The reader sets this, and drops the stored times, if the layout or the job has changed since it was
  /// estimated.
  bool was_edited = false;
};

struct PlanFile {
  Job job;
  /// Only the device, its threads and memory, and the node's size are stored. The device is empty if none was
  /// named.
  Topology cluster;
  std::string framework;
  /// The profiles that its times came from.
  std::vector<std::string> profiles;
  /// The plans come best first and all use the same number of devices. There is at least one.
  std::vector<SavedPlan> plans;
};

std::string to_document(const PlanFile& file);

/// Every layout in the result is valid. Throws InputError, naming `source` and the field.
PlanFile parse_plan_file(std::string_view text, const std::string& source);

}  // namespace plumbline::inline profile
