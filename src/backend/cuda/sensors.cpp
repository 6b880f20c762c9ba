#include "backend/cuda/sensors.hpp"

#include <array>

#include "core/text.hpp"

namespace plumbline::cuda {
namespace {

constexpr int die_sensor = 0;

struct Reason {
  unsigned long long bit;
  const char* name;
  /// The power cap is no fault, since any busy GPU reaches it.
  bool is_fault;
};

constexpr std::array<Reason, 6> clock_reasons{{{0x2, "application clocks", false},
                                               {0x4, "power cap", false},
                                               {0x8, "hardware slowdown", true},
                                               {0x20, "software thermal limit", true},
                                               {0x40, "hardware thermal limit", true},
                                               {0x80, "power brake", true}}};

Reading throttling(unsigned long long bits) {
  std::vector<std::string> names;
  bool has_fault = false;
  for (const Reason& reason : clock_reasons) {
    if ((bits & reason.bit) != 0) {
      names.emplace_back(reason.name);
      has_fault = has_fault || reason.is_fault;
    }
  }
  return {throttled_reading, has_fault ? 1.0 : 0.0, join(names, ", ")};
}

}  // namespace

Sensors::Sensors(const std::string& pci_bus_id)
    : device_(nvml_.get<Nvml::Device>("nvmlDeviceGetHandleByPciBusId_v2", pci_bus_id.c_str())) {}

std::vector<Reading> Sensors::read() const {
  std::vector<Reading> readings;
  if (!device_) {
    return readings;
  }
  // The figures that change soonest once a GPU goes idle are read first. Drivers differ in this one's name.
  for (const char* function :
       {"nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"}) {
    if (const auto bits = nvml_.get<unsigned long long>(function, *device_)) {
      readings.push_back(throttling(*bits));
      break;
    }
  }
  if (const auto megahertz = nvml_.get("nvmlDeviceGetClockInfo", *device_, Nvml::sm_clock)) {
    readings.push_back({"sm_clock_hertz", *megahertz * 1e6});
  }
  if (const auto milliwatts = nvml_.get("nvmlDeviceGetPowerUsage", *device_)) {
    readings.push_back({"power_watts", *milliwatts / 1e3});
  }
  if (const auto megahertz = nvml_.get("nvmlDeviceGetClockInfo", *device_, Nvml::memory_clock)) {
    readings.push_back({"memory_clock_hertz", *megahertz * 1e6});
  }
  if (const auto celsius = nvml_.get("nvmlDeviceGetTemperature", *device_, die_sensor)) {
    readings.push_back({"temperature_celsius", static_cast<double>(*celsius)});
  }
  return readings;
}

std::string Sensors::driver_version() const { return nvml_.text("nvmlSystemGetDriverVersion"); }

}  // namespace plumbline::cuda
