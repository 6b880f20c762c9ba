#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "acceptance/inventory.hpp"
#include "acceptance/links/nccl_log.hpp"
#include "acceptance/links/ports.hpp"
#include "backend/device.hpp"
#include "backend/gpu/gpu_health.hpp"

namespace plumbline {

/// What one rank reads about its device and host, before the checks and after.
class Survey {
 public:
  /// One rank speaks for each host. On a GPU, this sends NCCL's log to a file, unless the user has chosen
  /// one, so it comes before any communicator.
  Survey(DeviceInfo device, bool speaks_for_host);
  ~Survey();
  Survey(const Survey&) = delete;
  Survey& operator=(const Survey&) = delete;

  std::vector<Fact> inventory() const;
  /// What shows only under load, and the errors that are new since the start.
  std::vector<Fact> wear(bool has_used_network) const;

  /// The host's ports, with what they have sent since the start.
  std::vector<Port> traffic() const { return traffic_since(first_ports_, read_ports()); }
  /// The port that this rank's messages have left by; empty if that is not known.
  std::string nic() const;
  const GpuHealth& first_health() const { return first_health_; }

 private:
  NcclRoutes nccl_routes() const;

  DeviceInfo device_;
  bool speaks_for_host_;
  std::vector<Port> first_ports_ = read_ports();
  GpuHealth first_health_;
  std::filesystem::path nccl_log_;
};

}  // namespace plumbline
