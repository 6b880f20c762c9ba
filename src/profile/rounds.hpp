#pragma once

#include "profile/records.hpp"

namespace plumbline {

/// Of a row whose samples are each the median of one round through the whole profile.
constexpr const char* rounds_stop_reason = "rounds";

/// What a call adds to a step. A step sums so many that the slow moments count by their share.
inline double expected_seconds(const Measurement& row) {
  return row.stop_reason == rounds_stop_reason ? row.time.mean_seconds : row.time.median_seconds;
}

}  // namespace plumbline
