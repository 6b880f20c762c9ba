#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "acceptance/yardstick.hpp"
#include "core/data_type.hpp"
#include "workload/operations/collective.hpp"

namespace plumbline {

/// The checks that measure a rate. A collective over the whole job has the collective's own name.
namespace rate_check {
constexpr const char* gemm = "gemm";
constexpr const char* memory = "memory";
constexpr const char* to_device = "host_to_device";
constexpr const char* to_host = "device_to_host";
constexpr const char* in_node = "node_all_reduce";
constexpr const char* link = "link";
constexpr const char* incast = "incast";
}  // namespace rate_check

/// The key of a check's floor in an --expect file, and of its typical rate among a run's metrics.
std::string rate_name(const std::string& check);

/// By rate_name.
using RatesByName = std::map<std::string, double>;

/// Throws InputError, naming `source`.
RatesByName parse_expectations(std::string_view text, const std::string& source);

/// Whether the rate of this name does not depend on the number of nodes.
bool is_local_rate(const std::string& name);
/// The checks that measure a rate, in their order.
std::vector<std::string> rate_checks();

struct BaselineRate {
  double value = 0;
  /// The run that measured it.
  std::string run;
};

/// By rate_name.
using Baseline = std::map<std::string, BaselineRate>;

/// Chooses each check's tolerance and floor.
struct Standards {
  RatesByName expected;
  Baseline baseline;
  std::optional<double> tolerance;
  bool on_gpus = false;

  /// `usual_floor` holds unless the user gave one.
  Standard of(const std::string& check, const Yardstick& usual_floor = {}) const;
  /// The checks for which --expect or --baseline gives a floor.
  std::vector<std::string> floored_checks() const;
  /// A gap for each of those that this job cannot run.
  std::vector<Finding> unchecked_floors(const std::vector<std::string>& planned_checks) const;
};

// Floors far enough below the published figures for any sound device. They are empty for an unknown one.

Yardstick gemm_floor(const std::string& device, DataType type);
Yardstick memory_floor(const std::string& device);
Yardstick host_copy_floor(double pcie_generation, double pcie_lanes);
/// Of the bus bandwidth. Between nodes it needs the line rate of a node's ports together.
Yardstick all_reduce_floor(const std::string& device, GroupPlacement group, int64_t bytes,
                           double node_bytes_per_second);
/// For one rank's share of its node's ports.
Yardstick link_floor(double line_bytes_per_second, bool is_rdma);
/// For a network whose ports give no rate, once a link is too slow to be tested at full size.
Yardstick very_slow_link_floor();
Yardstick incast_floor(double link_bytes_per_second);

}  // namespace plumbline
