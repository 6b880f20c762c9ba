#include "gguf_fit/report/gpus.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "core/text.hpp"

// The functions and numbers here are those of NVIDIA's NVML reference.

namespace plumbline {
namespace {

constexpr int driver_not_loaded = 9;
constexpr int function_not_found = 13;

struct NvmlMemory {
  unsigned long long total_bytes = 0;
  unsigned long long free_bytes = 0;
  unsigned long long used_bytes = 0;
};

struct LocalGpu {
  FitGpu gpu;
  std::string uuid;
};

/// Returns NVML's status, which is 0 for success.
template <typename... Parameters>
int call(void* nvml, const char* function, Parameters... parameters) {
  void* address = dlsym(nvml, function);
  return address == nullptr ? function_not_found
                            : reinterpret_cast<int (*)(Parameters...)>(address)(parameters...);
}

std::string device_text(void* nvml, const char* function, void* device) {
  std::array<char, 128> text{};
  return call(nvml, function, device, text.data(), static_cast<unsigned>(text.size() - 1)) == 0 ? text.data()
                                                                                                : "";
}

std::vector<LocalGpu> list_gpus(void* nvml, unsigned count, std::vector<std::string>& warnings) {
  std::vector<LocalGpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    void* device = nullptr;
    // CUDA does not number a GPU that is withheld or lost.
    if (call(nvml, "nvmlDeviceGetHandleByIndex_v2", index, &device) != 0) {
      continue;
    }
    NvmlMemory memory;
    if (const int status = call(nvml, "nvmlDeviceGetMemoryInfo", device, &memory); status != 0) {
      memory = {};
      warnings.push_back(fmt::format(
          "NVML does not give the free memory of GPU {} (error {}), so it is left empty; give --gpu-memory",
          index, status));
    }
    gpus.push_back({{device_text(nvml, "nvmlDeviceGetName", device), static_cast<int64_t>(memory.free_bytes)},
                    device_text(nvml, "nvmlDeviceGetUUID", device)});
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
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr) {
    return found;
  }
  unsigned count = 0;
  int status = call(nvml, "nvmlInit_v2");
  status = status != 0 ? status : call(nvml, "nvmlDeviceGetCount_v2", &count);
  if (status != 0) {
    if (status != driver_not_loaded) {
      found.warnings.push_back(fmt::format(
          "NVML cannot list the GPUs (error {}); see what nvidia-smi says, or give --gpu-memory", status));
    }
    return found;
  }
  std::vector<LocalGpu> gpus = list_gpus(nvml, count, found.warnings);
  call(nvml, "nvmlShutdown");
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

}  // namespace plumbline
