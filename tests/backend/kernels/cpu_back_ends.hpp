#pragma once

#include <hwy/targets.h>

#include <vector>

#include "backend/cpu/cpu_device.hpp"
#include "backend/kernels/back_end.hpp"
#include "core/error.hpp"

namespace plumbline {

inline constexpr int64_t gibibyte = int64_t{1} << 30;

/// `instruction_sets` limits Highway's choice; 0 leaves it free.
inline std::unique_ptr<Device> open_cpu(int64_t threads, int64_t instruction_sets = 0) {
  hwy::SetSupportedTargetsForTest(0);
  if (instruction_sets != 0 && (hwy::SupportedTargets() & instruction_sets) == 0) {
    throw Unsupported("this CPU lacks {}", hwy::TargetName(instruction_sets));
  }
  hwy::SetSupportedTargetsForTest(instruction_sets);
  return open_cpu_device({threads, 2 * gibibyte, gibibyte});
}

inline std::vector<BackEnd> cpu_back_ends() {
  return {
      {"one_thread", [] { return open_cpu(1); }},
      {"three_threads", [] { return open_cpu(3); }},
#if HWY_ARCH_X86
      {"avx2", [] { return open_cpu(1, HWY_AVX2); }},
      {"sse4", [] { return open_cpu(1, HWY_SSE4); }},
      {"portable", [] { return open_cpu(1, HWY_EMU128 | HWY_SCALAR); }},
#endif
  };
}

}  // namespace plumbline
