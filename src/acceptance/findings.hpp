#pragma once

#include <optional>
#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline {

namespace outcome {
constexpr const char* pass = "pass";
constexpr const char* fail = "fail";
constexpr const char* not_measured = "not_measured";
/// Only of a whole run.
constexpr const char* incomplete = "incomplete";
}  // namespace outcome

/// A check's words, among a run's metrics. Its index is the check's row.
constexpr const char* remark_metric = "check_remark";
/// Likewise, its threshold and where that came from.
constexpr const char* threshold_metric = "check_threshold";

/// What decided a check.
struct Threshold {
  /// The worst figure that passes. NaN for a rule without one.
  double value = not_measured;
  /// Such as "the peers' median, less 10%".
  std::string source;
};

struct Finding {
  CheckRecord check;
  std::string remark;
  /// The kind of suspect that the check's hosts and component are. Empty if a failure points at none.
  std::string blames;
  /// Whether the run is incomplete if this is not measured.
  bool is_required = true;
  Threshold threshold;
  /// It weighs the whole run so far, so the next judgement of its check replaces it even if it failed.
  bool is_cumulative = false;
};

/// For a check without a figure. `rule` is what it had to meet.
Finding passed(std::string name, std::string rule, std::string remark = "");

Finding unmeasured(std::string name, std::string why, bool is_required = true);

/// The findings of a run so far, which may make a check many times.
class FindingLedger {
 public:
  /// The run is incomplete until each of these checks has a finding.
  explicit FindingLedger(const std::vector<std::string>& planned_checks);

  /// They replace what was known of their checks, except that a failure stays.
  void add(const std::vector<Finding>& findings);

  /// Replaces the run's checks, suspects, remarks and verdict.
  void write_to(Run& run) const;

 private:
  std::vector<Finding> findings_;
};

}  // namespace plumbline
