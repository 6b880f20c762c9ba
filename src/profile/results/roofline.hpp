#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "profile/records.hpp"

namespace plumbline {

/// The probe that measures bandwidth at one amount of traffic.
constexpr const char* copy_probe_name = "copy";

/// A row against the best that its own run measured on the same device.
struct Bound {
  /// 0 for a row that does no products.
  double peak_flops_per_second = 0;
  /// For traffic of about the row's size, which may stay in a cache.
  double peak_bytes_per_second = 0;
  /// Which of the two needs the longer time, and that time as a share of the row's.
  bool is_compute = false;
  double share = 0;
};

class Roofline {
 public:
  explicit Roofline(const Run& run);

  /// Nothing for a row without a time, or from a run without probes.
  std::optional<Bound> bound_of(const Measurement& row) const;

 private:
  /// A device's name and threads.
  using DeviceKind = std::pair<std::string, int64_t>;
  /// The best bandwidth for traffic from each probe's bytes up to the next one's.
  using Ladder = std::map<int64_t, double>;

  std::map<std::pair<DeviceKind, std::string>, double> flops_per_second_;
  std::map<DeviceKind, Ladder> ladders_;
};

}  // namespace plumbline
