#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline {

/// The reason for a row that is stored with the status `wrong_data`.
constexpr const char* wrong_data_on_record =
    "wrong data, which stays on record in the profile and is never used";

struct LeftOut {
  /// 0 for the whole table.
  int64_t line = 0;
  std::string reason;
};

/// One table of a log. A GPU that the log does not name has an empty name, and unknown nodes are 0.
struct LogRun {
  std::string tool;
  /// Where the table starts.
  int64_t line = 0;
  /// The log's own figures and hosts, which tell it from every other whatever the options were.
  std::string identity;
  /// Its notes say what the times are. It has no id, date or source yet.
  Run run;
  /// The program was stopped before it had finished the table.
  bool is_cut_short = false;
  /// Rows that are wrong, damaged or of no known meaning.
  std::vector<LeftOut> left_out;
};

/// "FILE, line 12".
std::string place_in(const std::string& file, int64_t line);

/// Ranks of one kind of device, spread evenly over nodes whose names are unknown.
std::vector<RankRecord> unnamed_ranks(GroupPlacement group, bool on_gpus, const std::string& device = "");

/// The name that profiles use for another tool's data type; a type that only that tool has keeps its own.
std::string stored_type_name(const std::string& name);

/// A collective's row, as a log gives it.
struct LoggedTime {
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupPlacement group;
  /// In nccl-tests' meaning; of incast, all the senders' messages.
  int64_t size_bytes = 0;
  /// Empty if the log does not say.
  std::string data_type;
  std::vector<std::string> variant;
  bool queued = false;
  /// Of pt2pt: `seconds` is shared among the messages of both directions, so their bandwidths are added.
  bool two_way = false;
  double seconds = 0;
  std::string statistic = "mean_over_ranks";
  std::string check = "none";
  /// Where and how its data was wrong; usually empty.
  std::string wrong_data;
};

/// The run's ranks must be in place.
void add_collective(const LoggedTime& time, Run& run);

/// Adds the extremes among the ranks to the run's last row.
void add_rank_extremes(double fastest_seconds, double slowest_seconds, Run& run);

}  // namespace plumbline
