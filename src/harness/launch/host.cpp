#include "harness/launch/host.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <limits>
#include <optional>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline::inline harness {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> words_of(const fs::path& file) {
  std::ifstream stream(file);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::optional<int64_t> integer_at(const fs::path& file, size_t position = 0) {
  const std::vector<std::string> words = words_of(file);
  return position < words.size() ? to_integer(words[position]) : std::nullopt;
}

std::optional<int64_t> integer_after(const fs::path& file, std::string_view label) {
  const std::vector<std::string> words = words_of(file);
  const auto found = std::find(words.begin(), words.end(), label);
  return words.end() - found > 1 ? to_integer(*(found + 1)) : std::nullopt;
}

std::vector<int> bound_cpus() {
  // Room for 16,384 CPUs; one cpu_set_t holds only 1,024.
  std::array<cpu_set_t, 16> mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0) {
    throw RunError("cannot read this process's CPU binding");
  }
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < 8 * sizeof(mask); ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof(mask), mask.data())) {
      cpus.push_back(static_cast<int>(cpu));
    }
  }
  return cpus;
}

/// This process's cgroups and their ancestors, any of which may set a limit.
std::vector<fs::path> control_group_folders() {
  std::vector<fs::path> folders;
  std::ifstream membership("/proc/self/cgroup");
  for (std::string line; std::getline(membership, line);) {
    // A line reads "id:controllers:path". cgroup v2 names no controllers.
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    folders.push_back(fs::path("/sys/fs/cgroup") / line.substr(first + 1, second - first - 1));
    for (const std::string& name : split(line.substr(second + 1), '/')) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

void apply_memory_limit(const fs::path& folder, const char* limit_file, const char* usage_file,
                        const std::string& prefix, HostResources& host) {
  if (const auto limit = integer_at(folder / limit_file)) {
    // Usage includes the file cache, which the kernel gives up on demand.
    const int64_t cache = integer_after(folder / "memory.stat", prefix + "inactive_file").value_or(0) +
                          integer_after(folder / "memory.stat", prefix + "active_file").value_or(0);
    const int64_t used = std::max<int64_t>(integer_at(folder / usage_file).value_or(0) - cache, 0);
    host.memory_bytes = std::min(host.memory_bytes, *limit);
    host.free_memory_bytes = std::min(host.free_memory_bytes, std::max<int64_t>(*limit - used, 0));
  }
}

void apply_cpu_quota(std::optional<int64_t> quota, std::optional<int64_t> period, HostResources& host) {
  if (quota.value_or(0) > 0 && period.value_or(0) > 0) {
    host.cpu_quota = std::min(host.cpu_quota, static_cast<double>(*quota) / static_cast<double>(*period));
  }
}

}  // namespace

HostResources read_host_resources() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  HostResources host{.name = name.data(),
                     .cpus = bound_cpus(),
                     .cpu_quota = std::numeric_limits<double>::infinity(),
                     .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)};
  host.free_memory_bytes =
      integer_after("/proc/meminfo", "MemAvailable:").value_or(host.memory_bytes / kibibyte) * kibibyte;
  for (const fs::path& folder : control_group_folders()) {
    apply_memory_limit(folder, "memory.max", "memory.current", "", host);
    apply_memory_limit(folder, "memory.limit_in_bytes", "memory.usage_in_bytes", "total_", host);
    apply_cpu_quota(integer_at(folder / "cpu.max", 0), integer_at(folder / "cpu.max", 1), host);
    apply_cpu_quota(integer_at(folder / "cpu.cfs_quota_us"), integer_at(folder / "cpu.cfs_period_us"), host);
  }
  return host;
}

double cpu_wait_seconds() {
  int64_t nanoseconds = 0;
  std::error_code ignored;
  for (const fs::directory_entry& thread : fs::directory_iterator("/proc/self/task", ignored)) {
    nanoseconds += integer_at(thread.path() / "schedstat", 1).value_or(0);
  }
  return static_cast<double>(nanoseconds) * 1e-9;
}

std::string format_cpus(const std::vector<int>& cpus) {
  std::vector<std::string> runs;
  for (size_t first = 0; first < cpus.size();) {
    size_t last = first;
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) {
      ++last;
    }
    runs.push_back(last == first ? std::to_string(cpus[first])
                                 : fmt::format("{}-{}", cpus[first], cpus[last]));
    first = last + 1;
  }
  return join(runs, ",");
}

}  // namespace plumbline::inline harness
