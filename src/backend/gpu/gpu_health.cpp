#include "backend/gpu/gpu_health.hpp"

#include "core/nvml.hpp"

namespace plumbline::inline backend {
namespace {

constexpr int uncorrected_errors = 1;
constexpr int since_driver_load = 0;
constexpr int link_recovery_counter = 1;
constexpr unsigned most_nvlinks = 36;

template <typename Value>
GpuHealth::Figure scaled(std::optional<Value> value, double scale = 1) {
  return value ? std::optional(static_cast<double>(*value) * scale) : std::nullopt;
}

void add_to(GpuHealth::Figure& sum, GpuHealth::Figure part) {
  if (part) {
    sum = sum.value_or(0) + *part;
  }
}

}  // namespace

GpuHealth read_gpu_health(const std::string& uuid, const std::string& library) {
  const Nvml nvml(library);
  Nvml::Device gpu = nullptr;
  if (nvml.call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &gpu) != Nvml::success) {
    return {};
  }
  GpuHealth health{
      .top_clock_hertz = scaled(nvml.get("nvmlDeviceGetMaxClockInfo", gpu, Nvml::sm_clock), 1e6),
      .top_memory_clock_hertz = scaled(nvml.get("nvmlDeviceGetMaxClockInfo", gpu, Nvml::memory_clock), 1e6),
      .power_limit_watts = scaled(nvml.get("nvmlDeviceGetPowerManagementLimit", gpu), 1e-3),
      .uncorrected_ecc_errors = scaled(nvml.get<unsigned long long>("nvmlDeviceGetTotalEccErrors", gpu,
                                                                    uncorrected_errors, since_driver_load)),
      .pcie_lanes = scaled(nvml.get("nvmlDeviceGetCurrPcieLinkWidth", gpu)),
      .top_pcie_lanes = scaled(nvml.get("nvmlDeviceGetMaxPcieLinkWidth", gpu)),
      .top_pcie_generation = scaled(nvml.get("nvmlDeviceGetMaxPcieLinkGeneration", gpu))};
  unsigned mode = 0;
  unsigned unused = 0;
  if (nvml.call("nvmlDeviceGetEccMode", gpu, &mode, &unused) == Nvml::success) {
    health.ecc_enabled = mode;
  }
  unsigned is_pending = 0;
  unsigned has_failed = 0;
  if (nvml.call("nvmlDeviceGetRemappedRows", gpu, &unused, &unused, &is_pending, &has_failed) ==
      Nvml::success) {
    health.row_remapping_trouble = is_pending != 0 || has_failed != 0 ? 1 : 0;
  }
  for (unsigned link = 0; link < most_nvlinks; ++link) {
    const auto state = nvml.get("nvmlDeviceGetNvLinkState", gpu, link);
    add_to(health.active_nvlinks, state ? std::optional(*state == 1 ? 1.0 : 0.0) : std::nullopt);
    add_to(health.nvlink_recoveries, scaled(nvml.get<unsigned long long>("nvmlDeviceGetNvLinkErrorCounter",
                                                                         gpu, link, link_recovery_counter)));
  }
  return health;
}

}  // namespace plumbline::inline backend
