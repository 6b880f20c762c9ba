// NVML for three GPUs of 24 GiB, with 1, 2 and 3 GiB free. NVML_START_STATUS is what starting it returns.

#include <array>
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

constexpr std::array<unsigned, 3> numbers{0, 1, 2};
constexpr unsigned long long gibibyte = 1 << 30;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's.
extern "C" {

int nvmlInit_v2() {
  const char* status = std::getenv("NVML_START_STATUS");
  return status != nullptr ? std::stoi(status) : 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = numbers.size();
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, const unsigned** device) {
  *device = &numbers.at(index);
  return 0;
}

int nvmlDeviceGetMemoryInfo(const unsigned* device, unsigned long long* total_free_and_used) {
  total_free_and_used[0] = 24 * gibibyte;
  total_free_and_used[1] = (*device + 1) * gibibyte;
  total_free_and_used[2] = total_free_and_used[0] - total_free_and_used[1];
  return 0;
}

int nvmlDeviceGetName(const unsigned*, char* name, unsigned size) {
  std::snprintf(name, size, "NVIDIA GeForce RTX 4090");
  return 0;
}

int nvmlDeviceGetUUID(const unsigned* device, char* uuid, unsigned size) {
  std::snprintf(uuid, size, "GPU-%ua5e", *device);
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
