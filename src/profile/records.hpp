#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/statistics.hpp"
#include "workload/operations/collective.hpp"

// A profile in memory. docs/profile-format.md gives each field's place in the file. Words such as a
// status are stored as text, so that a later release can add one without a new format version.

namespace plumbline {

constexpr int64_t profile_format_version = 1;

/// What makes two measurements the same one, for pricing and for comparing.
struct MeasurementKey {
  /// A kernel's or a collective's name, such as "gemm" or "all_reduce".
  std::string operation;
  /// "rows=8 columns=16"; for a collective, "bytes=1024".
  std::string shape;
  std::string data_type;
  /// Transposes and other switches.
  std::string variant;
  /// The name in the run's table of ranks.
  std::string device;
  /// Host threads of a CPU kernel; otherwise 0.
  int64_t threads = 0;
  /// "isolated" or "queued".
  std::string timing_mode;
  /// Where a collective's group sits; zeros for a kernel.
  GroupPlacement group;

  auto operator<=>(const MeasurementKey&) const = default;
};

namespace family {
constexpr const char* kernel = "kernel";
constexpr const char* collective = "collective";
/// Several operations timed as one, or a sum of other rows. Never used to price an operation.
constexpr const char* composite = "composite";
/// Measures the device's limits, which the run's other rows are compared with.
constexpr const char* probe = "probe";
}  // namespace family

namespace status {
constexpr const char* ok = "ok";
constexpr const char* wrong_data = "wrong_data";
constexpr const char* unsupported = "unsupported";
constexpr const char* skipped = "skipped";
constexpr const char* timed_out = "timed_out";
}  // namespace status

struct Measurement {
  MeasurementKey key;
  std::string family;
  /// What the benchmark calls it, such as "qkv_transform".
  std::string name;
  /// "forward", "backward" or "update"; empty for a collective.
  std::string pass;
  /// The point of a sweep that it belongs to, for grouping rows; may be empty.
  std::string sweep_point;
  int64_t flops = 0;
  /// A kernel's least traffic, or a collective's whole buffer as nccl-tests counts it.
  int64_t bytes = 0;
  /// busbw / algbw; 0 for a kernel.
  double bus_factor = 0;

  std::string status = status::ok;
  /// Why it is not ok.
  std::string detail;
  /// How the result was verified: "exact", "reference", "finite" or "none".
  std::string check = "none";
  /// Whether a rank had to share its CPUs, with other ranks or with other programs.
  bool oversubscribed = false;

  /// The headline figures, which the planner prices from. An imported log may give only some.
  TimeSummary time;
  /// How ranks became one figure: "max_over_ranks", "slowest_rank", "mean_over_ranks", "mean_over_rounds" or
  /// "sum_of_rows".
  std::string statistic;
  /// "converged", "time_limit", "sample_limit", "fixed_count" or "rounds".
  std::string stop_reason;
  int64_t calls_per_sample = 1;

  /// The world ranks that took part, and their seconds per call: one row of time.samples for each rank.
  /// An imported log may have ranks but no samples.
  std::vector<int64_t> ranks;
  std::vector<double> sample_seconds;
};

/// One rank and its device. Its position in the run's table is its world rank.
struct RankRecord {
  std::string host;
  /// "cpu" or "gpu".
  std::string device_kind;
  std::string device;
  std::string device_uuid;
  int64_t memory_bytes = 0;
  int64_t threads = 0;
  /// The CPUs that it was bound to, such as "0-3,8".
  std::string cpus;
  std::string nic;
  /// The switches above the host, as Slurm gives them: "spine.leaf1.n1".
  std::string topology;
};

// In the tables below, a `measurement` is a row of the run's measurements, or -1.

/// One directed cell of a link matrix.
struct LinkRecord {
  int64_t measurement = -1;
  int64_t source_rank = 0;
  int64_t destination_rank = 0;
  int64_t rail = 0;
  /// Pairs of the same round ran at once.
  int64_t round = 0;
};

/// Communication and computation, each alone and then together.
struct OverlapRecord {
  int64_t communication_measurement = -1;
  int64_t compute_measurement = -1;
  int64_t together_measurement = -1;
  /// Each side's own time while the other ran.
  double communication_together_seconds = not_measured;
  double compute_together_seconds = not_measured;
  /// Calls made to drive the library's progress, per iteration.
  int64_t progress_polls = 0;
};

/// One judgement of an acceptance run.
struct CheckRecord {
  std::string name;
  /// "pass", "fail" or "not_measured".
  std::string outcome;
  /// Separated by commas; a link's source comes first.
  std::string hosts;
  /// A GPU's UUID or a NIC's name.
  std::string component;
  double measured = not_measured;
  double expected = not_measured;
  std::string unit;
  /// Where `expected` comes from, such as "peers", "catalogue" or "baseline".
  std::string basis;
  int64_t measurement = -1;
  /// The row of `suspects` that this is evidence for, or -1.
  int64_t suspect = -1;
};

struct SuspectRecord {
  /// "node", "link", "device" or "switch".
  std::string kind;
  std::string hosts;
  std::string component;
  std::string reason;
};

/// Any other figure or word about a measurement, a rank, both or the run: a clock, an error counter, a
/// loss, a predicted time. The name ends in its unit.
struct MetricRecord {
  int64_t measurement = -1;
  int64_t rank = -1;
  std::string name;
  /// The position in a series, such as the training step; otherwise 0.
  int64_t index = 0;
  double value = not_measured;
  std::string text;
};

/// One launch of one program, or one imported log.
struct Run {
  /// Unique; from new_run_id.
  std::string id;
  std::string program;
  std::string command;
  /// UTC, such as "2026-01-31T09:30:00.123456Z". Runs are ordered by it.
  std::string started;
  double duration_seconds = 0;
  std::string notes;
  /// "complete", "interrupted" (a signal), "failed", or "running" (a checkpoint: still going, or killed).
  std::string state = "running";
  /// "measured" or "imported".
  std::string origin = "measured";
  /// For an import, the tool and file that it came from.
  std::string source;
  /// An acceptance run's "pass", "fail" or "incomplete".
  std::string verdict;

  std::map<std::string, std::string> versions;
  /// Only variables on an allow-list.
  std::map<std::string, std::string> environment;
  /// JSON texts by name. "job" is the model and batch that the run was for.
  std::map<std::string, std::string> documents;

  std::vector<RankRecord> ranks;
  std::vector<Measurement> measurements;
  std::vector<LinkRecord> links;
  std::vector<OverlapRecord> overlaps;
  std::vector<CheckRecord> checks;
  std::vector<SuspectRecord> suspects;
  std::vector<MetricRecord> metrics;
};

struct Profile {
  /// Oldest first.
  std::vector<Run> runs;
  /// For the user: side files that could not be read, and the like.
  std::vector<std::string> warnings;
};

}  // namespace plumbline
