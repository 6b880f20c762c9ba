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
  /// The stage whose parts these are. They add up to `seconds`.
  int64_t busiest_stage = 0;
  std::vector<PartTime> parts;

  bool operator==(const TrialForecast&) const = default;
};

struct SavedPlan {
  UniformLayout layout;
  /// Under the file's framework. A memory estimate has no time.
  std::optional<double> step_seconds;
  int64_t peak_bytes = 0;
  std::optional<TrialForecast> trial;
  /// Set by reading: the layout or the job is no longer the one that was priced, so the times are left out.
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
  /// Best first, all on the same number of devices. There is at least one.
  std::vector<SavedPlan> plans;
};

std::string to_document(const PlanFile& file);

/// Every layout in the result is valid. Throws InputError, naming `source` and the field.
PlanFile parse_plan_file(std::string_view text, const std::string& source);

}  // namespace plumbline::inline profile
