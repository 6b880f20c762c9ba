#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/device.hpp"

namespace plumbline::inline harness {

/// One rank's result. The counts and the stop reason are the same on all ranks of the group.
struct RankSamples {
  /// Each sample's time per operation.
  std::vector<double> seconds;
  int64_t calls_per_sample = 1;
  std::string stop_reason;
  /// What was wrong with its outputs.
  std::optional<std::string> error;
  /// Whether its threads spent a significant part of the time waiting for a CPU.
  bool waited_for_cpu = false;
  /// A caveat about the time or, if there are no samples, why the device could not run the work.
  std::string remark;
  /// The samples of each phase, for work that times its phases.
  std::vector<std::vector<double>> phase_seconds;
  /// The device's sensors, right after the last sample.
  std::vector<Reading> readings;

  void add_remark(const std::string& text) { remark += (remark.empty() ? "" : "; ") + text; }
};

/// By world rank.
using SamplesByRank = std::map<int, RankSamples>;

/// Serialises the samples for rank 0, whose host must have the same byte order.
std::string encode(const RankSamples& samples);
RankSamples decode_samples(const std::string& bytes);

}  // namespace plumbline::inline harness
