#pragma once

#include <cstdint>
#include <memory>

#include "backend/device.hpp"

namespace plumbline::inline backend {

/// This rank's share of the host.
struct CpuShare {
  int64_t threads = 1;
  int64_t memory_bytes = 0;
  int64_t free_memory_bytes = 0;
};

std::unique_ptr<Device> open_cpu_device(const CpuShare& share);

}  // namespace plumbline::inline backend
