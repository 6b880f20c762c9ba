#pragma once

#include <string>
#include <vector>

#include "gguf_fit/report/answer.hpp"
#include "profile/records.hpp"

namespace plumbline::inline gguf_fit {

struct FoundGpus {
  std::vector<FitGpu> gpus;
  std::vector<std::string> warnings;
};

/// This machine's, with the memory that is free now, in the order of the PCI bus or of $CUDA_VISIBLE_DEVICES.
/// It asks NVML, and finds none without it.
FoundGpus local_gpus();

/// Those of the first host in the newest run on GPUs, with all their memory.
FoundGpus profiled_gpus(const std::vector<Run>& runs);

}  // namespace plumbline::inline gguf_fit
