#include "backend/cpu/host_caches.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

#include "core/units.hpp"

namespace plumbline::cpu {
namespace {

constexpr int64_t line_bytes = 64;

#ifdef __x86_64__
/// Intel's CPUs serialise the older clflush, which makes it a hundred times slower than clflushopt.
bool has_unordered_flush() {
  std::array<unsigned, 4> words{};
  return __get_cpuid_count(7, 0, words.data(), &words[1], &words[2], &words[3]) != 0 &&
         (words[1] & bit_CLFLUSHOPT) != 0;
}

[[gnu::target("clflushopt")]] void evict_lines(std::byte* first, int64_t bytes) {
  static const bool is_unordered = has_unordered_flush();
  for (int64_t offset = 0; offset < bytes; offset += line_bytes) {
    is_unordered ? _mm_clflushopt(first + offset) : _mm_clflush(first + offset);
  }
  _mm_mfence();
}
#elif defined(__aarch64__)
void evict_lines(std::byte* first, int64_t bytes) {
  for (int64_t offset = 0; offset < bytes; offset += line_bytes) {
    asm volatile("dc civac, %0" : : "r"(first + offset) : "memory");
  }
  asm volatile("dsb ish" : : : "memory");
}
#else
void evict_lines(std::byte* /*first*/, int64_t /*bytes*/) {}
#endif

}  // namespace

void evict_from_caches(void* address, int64_t bytes) { evict_lines(static_cast<std::byte*>(address), bytes); }

int64_t last_level_cache_bytes() {
  cpu_set_t bound{};
  sched_getaffinity(0, sizeof(bound), &bound);
  // Caches are keyed by the CPUs that share them. sysconf reports a whole socket's, which may be far more.
  std::map<std::string, int64_t> caches;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    for (int index = 3; CPU_ISSET(cpu, &bound) && index >= 2; --index) {
      const std::string folder = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}/", cpu, index);
      std::string size;
      std::string sharers;
      if (std::ifstream(folder + "size") >> size && std::ifstream(folder + "shared_cpu_list") >> sharers) {
        caches[sharers] = to_size_bytes(size).value_or(0);
        break;
      }
    }
  }
  int64_t bytes = 0;
  for (const auto& [sharers, size_bytes] : caches) {
    bytes += size_bytes;
  }
  return bytes > 0 ? bytes : std::max<int64_t>(sysconf(_SC_LEVEL3_CACHE_SIZE), 0);
}

}  // namespace plumbline::cpu
