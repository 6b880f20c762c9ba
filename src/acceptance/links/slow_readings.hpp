#pragma once

#include <string>
#include <vector>

#include "core/cli/table.hpp"
#include "profile/records.hpp"

// How often each host was slow, as a run's metrics keep it and as the report shows it.

namespace plumbline {

struct SlowCount {
  /// One of the host's.
  int64_t rank = 0;
  /// "sending" or "receiving" for a link; otherwise empty.
  std::string direction;
  int64_t readings = 0;
  int64_t slow_readings = 0;
  /// The slowest reading, as a share of its peers' median.
  double slowest_share = 1;
};

/// Replaces those of this check. Counts without a slow reading are left out.
void record_slow_counts(const std::string& check, const std::vector<SlowCount>& counts, Run& run);

/// The hosts that were slow most often come first.
Table slow_readings_table(const Run& run);
/// The head of that table; empty if no reading was slow.
std::string slow_readings_text(const Run& run);

}  // namespace plumbline
