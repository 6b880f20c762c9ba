#pragma once

#include <optional>
#include <string>

namespace plumbline::inline backend {

/// What NVML tells any user about a GPU's condition. A figure that it cannot give is absent.
struct GpuHealth {
  using Figure = std::optional<double>;

  Figure top_clock_hertz;
  Figure top_memory_clock_hertz;
  Figure power_limit_watts;
  /// 1 or 0.
  Figure ecc_enabled;
  /// Since the driver was loaded.
  Figure uncorrected_ecc_errors;
  /// 1 if a row of memory waits to be remapped, or could not be.
  Figure row_remapping_trouble;
  Figure pcie_lanes;
  /// The most that this GPU and its slot allow.
  Figure top_pcie_lanes;
  Figure top_pcie_generation;
  Figure active_nvlinks;
  /// Times that a link had to be recovered, over all links.
  Figure nvlink_recoveries;
};

/// `uuid` is as nvidia-smi prints it. The library comes with the driver.
GpuHealth read_gpu_health(const std::string& uuid, const std::string& library = "libnvidia-ml.so.1");

}  // namespace plumbline::inline backend
