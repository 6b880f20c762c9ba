#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profile/records.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline formats {

/// What was seen of a run. No prediction may depend on it.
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
  /// Its file and line.
  std::string place;
  std::string source;
  std::string sweep;
  std::string grade;
  std::string framework;
  std::optional<std::string> gpu;
  std::optional<double> node_network_bytes_per_second;
  JobRequest job;
  /// Where every setting is known, as from a log.
  std::optional<std::pair<Job, UniformLayout>> settled;
  /// Only the model's sizes are known, and not its dropout.
  bool has_sizes_only = false;
  std::optional<int64_t> dp;
  /// For each stage, its transformer layers.
  std::vector<int64_t> stage_layers;
  /// For each stage of a mixed cluster, the GPU of each replica.
  std::vector<std::vector<std::string>> placement;
  Observation observed;
  /// For a step of our own, the first of its ranks.
  std::optional<RankRecord> measured_on;
};

/// A table with the columns that docs/planner.md lists; `notes` gets any others. Throws InputError, naming
/// the line and the column.
std::vector<TrainingRun> read_run_table(std::string_view text, const std::string& file,
                                        std::vector<std::string>& notes);

}  // namespace plumbline::inline formats
