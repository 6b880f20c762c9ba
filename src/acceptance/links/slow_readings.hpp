#pragma once

#include <string>
#include <vector>

#include "core/cli/table.hpp"
#include "profile/records.hpp"

// These functions store and report how often each host was slow.

namespace plumbline::inline acceptance {

struct SlowCount {
  /// Any rank on the host.
  int64_t rank = 0;
  /// This is "sending" or "receiving" for a link, and otherwise empty.
  std::string direction;
  int64_t readings = 0;
  int64_t slow_readings = 0;
  /// The slowest reading, as a share of its peers' median.
  double slowest_share = 1;
};

/// Replaces the run's counts for this check. Hosts with no slow reading are left out.
void record_slow_counts(const std::string& check, const std::vector<SlowCount>& counts, Run& run);

/// The hosts that were slow most often come first.
Table slow_readings_table(const Run& run);
/// Prints the first rows of that table, or nothing if no reading was slow.
std::string slow_readings_text(const Run& run);

}  // namespace plumbline::inline acceptance
