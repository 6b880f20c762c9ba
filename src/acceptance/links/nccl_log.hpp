#pragma once

#include <set>
#include <string>
#include <string_view>

namespace plumbline {

/// How one rank sends to other nodes. NCCL tells that only in its log.
struct NcclRoutes {
  /// Such as "IB" or "Socket".
  std::set<std::string> transports;
  std::set<std::string> nics;
  /// Whether all of it goes straight from the GPU to the NIC.
  bool uses_gpudirect = false;
};

/// From what NCCL_DEBUG=INFO prints. It is empty if the rank sent nothing over a network.
NcclRoutes read_nccl_routes(std::string_view log);

}  // namespace plumbline
