#pragma once

#include <string>
#include <vector>

#include "backend/device.hpp"
#include "core/nvml.hpp"

namespace plumbline::cuda {

/// A GPU's sensors, through NVML. It comes with the driver, and without it nothing is read.
class Sensors {
 public:
  /// The GPU is found by its bus ID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES.
  explicit Sensors(const std::string& pci_bus_id);

  std::vector<Reading> read() const;
  /// Empty if it is not known.
  std::string driver_version() const;

 private:
  Nvml nvml_;
  std::optional<Nvml::Device> device_;
};

}  // namespace plumbline::cuda
