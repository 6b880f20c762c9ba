#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace plumbline::inline harness {

/// What this process may use of its host, within a container's or a job's limits.
struct HostResources {
  std::string name;
  /// The CPUs that the process is bound to, in ascending order.
  std::vector<int> cpus;
  /// The cgroup's CPU quota, in CPUs. It is infinite if there is none.
  double cpu_quota = 0;
  int64_t memory_bytes = 0;
  int64_t free_memory_bytes = 0;
};

HostResources read_host_resources();

/// How long this process's threads have waited in the run queue, or 0 if the kernel does not report it.
double cpu_wait_seconds();

/// Formats a list such as "0-3,8".
std::string format_cpus(const std::vector<int>& cpus);

}  // namespace plumbline::inline harness
