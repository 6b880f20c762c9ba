#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plumbline {

/// What this process may use of its host, within a container's or a job's limits.
struct HostResources {
  std::string name;
  /// Those that it is bound to, ascending.
  std::vector<int> cpus;
  /// The CPUs' worth of time that its control group allows; infinite if there is no quota.
  double cpu_quota = 0;
  int64_t memory_bytes = 0;
  int64_t free_memory_bytes = 0;
};

HostResources read_host_resources();

/// How long this process's threads have been ready to run while other work had their CPUs; 0 where the
/// kernel does not say.
double cpu_wait_seconds();

/// "0-3,8".
std::string format_cpus(const std::vector<int>& cpus);

}  // namespace plumbline
