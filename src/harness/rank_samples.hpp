#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/device.hpp"

namespace plumbline {

/// One rank's result. The counts and the reason are the same on all ranks of the group.
struct RankSamples {
  /// For each operation.
  std::vector<double> seconds;
  int64_t calls_per_sample = 1;
  std::string stop_reason;
  /// What was wrong with its outputs.
  std::optional<std::string> error;
  /// Whether its threads spent a telling part of the time waiting for a CPU.
  bool waited_for_cpu = false;
  /// What a reader of the time should know; with no samples, why the device could not run the work.
  std::string remark;
  /// For work that times its parts: each part's samples.
  std::vector<std::vector<double>> phase_seconds;
  /// The device's sensors, right after the last sample.
  std::vector<Reading> readings;

  void add_remark(const std::string& text) { remark += (remark.empty() ? "" : "; ") + text; }
};

/// By world rank.
using SamplesByRank = std::map<int, RankSamples>;

/// For sending to rank 0, on a host with the same byte order.
std::string encode(const RankSamples& samples);
RankSamples decode_samples(const std::string& bytes);

}  // namespace plumbline
