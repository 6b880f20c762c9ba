#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "model/timing/operations/estimate.hpp"
#include "profile/records.hpp"

namespace plumbline::inline model {

/// The parts of a measurement that the estimator needs.
struct MeasuredRow {
  int64_t flops = 0;
  int64_t bytes = 0;
  double seconds = 0;
  std::string run;
  bool oversubscribed = false;
  /// The ranks of each node that took part, in all groups that ran at once; 0 if that is not known.
  int64_t busy_ranks_per_node = 0;
  /// Whether it was timed with the caches and buffers of a training step.
  bool in_step = false;

  Estimate estimate() const {
    return {.seconds = seconds,
            .run = run,
            .oversubscribed = oversubscribed,
            .low_seconds = seconds,
            .high_seconds = seconds};
  }
};

/// One device's usable measurements, one for each key.
using MeasuredRows = std::map<MeasurementKey, MeasuredRow>;

/// Beyond this ratio of work, a measurement says less about an operation than the catalogue does.
constexpr double farthest_useful_ratio = 64;

/// Whether a key's variant has this switch.
inline bool has_switch(const std::string& variant, std::string_view word) {
  return (" " + variant + " ").find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace plumbline::inline model
