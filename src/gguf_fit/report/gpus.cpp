#include "gguf_fit/report/gpus.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "core/nvml.hpp"
#include "core/text.hpp"

namespace plumbline::inline gguf_fit {
namespace {

struct NvmlMemory {
  unsigned long long total_bytes = 0;
  unsigned long long free_bytes = 0;
  unsigned long long used_bytes = 0;
};

struct LocalGpu {
  FitGpu gpu;
  std::string uuid;
};

std::vector<LocalGpu> list_gpus(const Nvml& nvml, unsigned count, std::vector<std::string>& warnings) {
  std::vector<LocalGpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    const auto device = nvml.get<Nvml::Device>("nvmlDeviceGetHandleByIndex_v2", index);
    // CUDA does not number a GPU that is withheld or lost.
    if (!device) {
      continue;
    }
    NvmlMemory memory;
    if (const int status = nvml.call("nvmlDeviceGetMemoryInfo", *device, &memory); status != Nvml::success) {
      memory = {};
      warnings.push_back(fmt::format(
          "NVML does not give the free memory of GPU {} (error {}), so it is left empty; give --gpu-memory",
          index, status));
    }
    gpus.push_back({{nvml.text("nvmlDeviceGetName", *device), static_cast<int64_t>(memory.free_bytes)},
                    nvml.text("nvmlDeviceGetUUID", *device)});
  }
  return gpus;
}

/// CUDA takes numbers and the starts of UUIDs, up to the first entry that names no GPU.
std::vector<LocalGpu> visible_among(const std::vector<LocalGpu>& gpus, const char* list,
                                    std::vector<std::string>& warnings) {
  std::vector<LocalGpu> visible;
  std::set<int64_t> taken;
  for (std::string entry : split(list, ',')) {
    std::erase(entry, ' ');
    const auto named =
        std::ranges::find_if(gpus, [&](const LocalGpu& gpu) { return gpu.uuid.starts_with(entry); });
    const int64_t index = to_integer(entry).value_or(named - gpus.begin());
    if (index < 0 || index >= std::ssize(gpus) || !taken.insert(index).second) {
      warnings.push_back(
          fmt::format("CUDA_VISIBLE_DEVICES is read up to '{}', which names no further whole GPU", entry));
      break;
    }
    visible.push_back(gpus[index]);
  }
  return visible;
}

}  // namespace

FoundGpus local_gpus() {
  FoundGpus found;
  const Nvml nvml;
  unsigned count = 0;
  if (const int status = nvml.call("nvmlDeviceGetCount_v2", &count); status != Nvml::success) {
    if (status != Nvml::library_not_found && status != Nvml::driver_not_loaded) {
      found.warnings.push_back(fmt::format(
          "NVML cannot list the GPUs (error {}); see what nvidia-smi says, or give --gpu-memory", status));
    }
    return found;
  }
  std::vector<LocalGpu> gpus = list_gpus(nvml, count, found.warnings);
  nvml.call("nvmlShutdown");
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    gpus = visible_among(gpus, list, found.warnings);
  }
  for (LocalGpu& gpu : gpus) {
    found.gpus.push_back(std::move(gpu.gpu));
  }
  return found;
}

FoundGpus profiled_gpus(const std::vector<Run>& runs) {
  FoundGpus found;
  for (auto run = runs.rbegin(); run != runs.rend() && found.gpus.empty(); ++run) {
    std::optional<std::string> host;
    std::set<std::string> uuids;
    for (const RankRecord& rank : run->ranks) {
      // Ranks may share a GPU.
      if (rank.device_kind == "gpu" && rank.memory_bytes > 0 && rank.host == host.value_or(rank.host) &&
          (rank.device_uuid.empty() || uuids.insert(rank.device_uuid).second)) {
        host = rank.host;
        found.gpus.push_back({rank.device, rank.memory_bytes});
      }
    }
  }
  if (found.gpus.empty()) {
    found.warnings.emplace_back("no run of the profile records a GPU's memory; give --gpu or --gpu-memory");
  }
  return found;
}

}  // namespace plumbline::inline gguf_fit
