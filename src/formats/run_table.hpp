#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profile/records.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline formats {

/// What was measured in a run. No prediction may depend on it.
struct Observation {
  std::optional<double> step_seconds;
  std::optional<int64_t> peak_bytes;
  /// "allocated" is live tensors; other kinds are not comparable with `peak_bytes`.
  std::string memory_kind;
  /// "ok", "oom" or "failed".
  std::string status;
};

/// A training run as someone recorded it. A setting that is absent was not recorded.
struct TrainingRun {
  std::string id;
  /// The file and line that it came from.
  std::string place;
  std::string source;
  std::string sweep;
  std::string grade;
  std::string framework;
  std::optional<std::string> gpu;
  std::optional<double> node_network_bytes_per_second;
  JobRequest job;
  /// This is set if every setting is known, as it is from a log.
  std::optional<std::pair<Job, UniformLayout>> settled;
  /// Only the model's sizes are known, and not its dropout.
  bool has_sizes_only = false;
  std::optional<int64_t> dp;
  /// The number of transformer layers in each stage.
  std::vector<int64_t> stage_layers;
  /// For each stage of a mixed cluster, the GPU of each replica.
  std::vector<std::vector<std::string>> placement;
  Observation observed;
  /// The first rank of the run, if our own trainer measured it.
  std::optional<RankRecord> measured_on;
  /// All the GPUs of one NVLink domain.
  std::optional<int64_t> link_domain_devices;
  /// Why it cannot be estimated, if reading it showed that. `job` may then lack its model.
  std::string refusal;
};

/// Reads a table with the columns that docs/planner.md lists, and names any others in `notes`. Throws
/// InputError for a damaged table, naming the line and the column. A row whose model or settings are not
/// modelled gets a `refusal`.
std::vector<TrainingRun> read_run_table(std::string_view text, const std::string& file,
                                        std::vector<std::string>& notes);

}  // namespace plumbline::inline formats
