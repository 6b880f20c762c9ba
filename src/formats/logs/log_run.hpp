#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline::inline formats {

/// The reason for a row that is stored with the status `wrong_data`.
constexpr const char* wrong_data_on_record =
    "wrong data, which stays on record in the profile and is never used";

constexpr const char* damaged_row = "the row is cut short or damaged";

struct LeftOut {
  /// Line 0 stands for the whole table.
  int64_t line = 0;
  std::string reason;
};

/// One table of a log. A GPU that the log does not name has an empty name, and unknown nodes are 0.
struct LogRun {
  std::string tool;
  /// Where the table starts.
  int64_t line = 0;
  /// A fingerprint of the log's numbers and hosts, which identifies it whatever options it is imported with.
  std::string identity;
  /// The run's notes say how its times were taken. It has no id, date or source yet.
  Run run;
  /// Whether the program was stopped before it finished the table.
  bool is_cut_short = false;
  /// Rows that are wrong, damaged or of no known meaning.
  std::vector<LeftOut> left_out;
};

/// Returns text such as "FILE, line 12".
std::string place_in(const std::string& file, int64_t line);

/// Ranks of one kind of device, spread evenly over nodes whose names are unknown.
std::vector<RankRecord> unnamed_ranks(GroupPlacement group, bool on_gpus, const std::string& device = "");

/// The name that profiles use for another tool's data type; a type that only that tool has keeps its own.
std::string stored_type_name(const std::string& name);

/// A collective's row, as a log gives it.
struct LoggedTime {
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupPlacement group;
  /// The size as nccl-tests counts it. For incast, it is the total of all senders' messages.
  int64_t size_bytes = 0;
  /// Empty if the log does not say.
  std::string data_type;
  std::vector<std::string> variant;
  bool queued = false;
  /// For pt2pt, whether `seconds` is shared by both directions, so that their bandwidths are added.
  bool two_way = false;
  double seconds = 0;
  std::string statistic = "mean_over_ranks";
  std::string check = "none";
  /// Says where and how the data was wrong, and is otherwise empty.
  std::string wrong_data;
};

/// Adds the row to the run, whose ranks must already be set.
void add_collective(const LoggedTime& time, Run& run);

/// Adds the fastest and slowest ranks' times to the run's last row.
void add_rank_extremes(double fastest_seconds, double slowest_seconds, Run& run);

}  // namespace plumbline::inline formats
