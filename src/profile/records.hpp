#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/statistics.hpp"
#include "workload/operations/collective.hpp"

// A profile in memory. docs/profile-format.md says where each field is stored. Values such as a status are
// stored as text, so that a later release can add one without a new format version.

namespace plumbline::inline profile {

constexpr int64_t profile_format_version = 1;

/// Two measurements with equal keys are of the same work, both for the planner and for comparisons.
struct MeasurementKey {
  /// A kernel's or a collective's name, such as "gemm" or "all_reduce".
  std::string operation;
  /// Text such as "rows=8 columns=16", or "bytes=1024" for a collective.
  std::string shape;
  std::string data_type;
  /// Transposes and other switches.
  std::string variant;
  /// The name in the run's table of ranks.
  std::string device;
  /// The threads of a CPU kernel, and otherwise 0.
  int64_t threads = 0;
  /// One of the timing modes in keys.hpp.
  std::string timing_mode;
  /// The ranks and nodes of a collective's group. Both are 0 for a kernel.
  GroupPlacement group;

  auto operator<=>(const MeasurementKey&) const = default;
};

namespace family {
constexpr const char* kernel = "kernel";
constexpr const char* collective = "collective";
/// Several operations timed as one, or a sum of other rows. The planner never uses it for an operation.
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
  /// A kernel's minimum memory traffic, or a collective's whole buffer as nccl-tests counts it.
  int64_t bytes = 0;
  /// busbw / algbw; 0 for a kernel.
  double bus_factor = 0;

  std::string status = status::ok;
  /// Why the status is not ok, or a caveat about the time.
  std::string detail;
  /// How the result was verified: "exact", "reference", "finite" or "none".
  std::string check = "none";
  /// Whether a rank had to share its CPUs, with other ranks or with other programs.
  bool oversubscribed = false;

  /// The statistics that the planner uses. An imported log may give only some of them.
  TimeSummary time;
  /// How the ranks' times were combined: "max_over_ranks", "slowest_rank", "mean_over_ranks",
  /// "mean_over_rounds" or "sum_of_rows".
  std::string statistic;
  /// "converged", "time_limit", "sample_limit", "fixed_count" or "rounds".
  std::string stop_reason;
  int64_t calls_per_sample = 1;

  /// The world ranks that took part, and their seconds per call: one row of time.samples for each rank.
  /// An imported log may have ranks but no samples.
  std::vector<int64_t> ranks;
  std::vector<double> sample_seconds;

  /// Rates at the median time. Those of a collective are nccl-tests' algbw and busbw.
  double flops_per_second() const { return static_cast<double>(flops) / time.median_seconds; }
  double bytes_per_second() const { return static_cast<double>(bytes) / time.median_seconds; }
  double bus_bytes() const { return static_cast<double>(bytes) * bus_factor; }
  double bus_bytes_per_second() const { return bus_bytes() / time.median_seconds; }

  /// The samples of each of `ranks`; empty if the row has none.
  std::vector<std::span<const double>> samples_by_rank() const;
  std::vector<TimeSummary> time_by_rank() const;
  /// The maximum over the ranks, for each sample.
  std::vector<double> slowest_samples() const;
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
  /// The number of calls per iteration that drove the library's progress.
  int64_t progress_polls = 0;
};

/// The outcome of one check of an acceptance run.
struct CheckRecord {
  std::string name;
  /// "pass", "fail" or "not_measured".
  std::string outcome;
  /// The hosts are separated by commas, and a link's source comes first.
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

/// Any other value about a measurement, a rank or the run, such as a clock, an error counter, a loss or a
/// predicted time. The name ends in its unit.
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
  /// A unique id from `new_run_id`.
  std::string id;
  std::string program;
  std::string command;
  /// The start in UTC, such as "2026-01-31T09:30:00.123456Z". Runs are sorted by it.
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
  /// Only variables on an allow-list are stored.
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
  /// The oldest run comes first.
  std::vector<Run> runs;
  /// Warnings for the user, such as about side files that could not be read.
  std::vector<std::string> warnings;
};

}  // namespace plumbline::inline profile
