// NVML for GPUs whose UUIDs end in a digit. Number 2 is faulty, and the others are healthy.

#include <cstring>

namespace {

bool is_bad(const void* device) { return *static_cast<const char*>(device) == '2'; }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's.
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  const char* digit = std::strchr("0123456789", uuid[std::strlen(uuid) - 1]);
  *device = digit;
  return digit != nullptr ? 0 : 6;
}

int nvmlDeviceGetMaxClockInfo(void*, int clock, unsigned* megahertz) {
  *megahertz = clock == 1 ? 1980 : 2619;
  return 0;
}

int nvmlDeviceGetTotalEccErrors(void* device, int type, int period, unsigned long long* count) {
  *count = type == 1 && period == 0 ? (is_bad(device) ? 3 : 0) : 99;
  return 0;
}

int nvmlDeviceGetRemappedRows(void* device, unsigned* corrected, unsigned* uncorrected, unsigned* is_pending,
                              unsigned* has_failed) {
  *corrected = *uncorrected = 7;
  *is_pending = is_bad(device) ? 1 : 0;
  *has_failed = 0;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(void* device, unsigned* lanes) {
  *lanes = is_bad(device) ? 8 : 16;
  return 0;
}

int nvmlDeviceGetMaxPcieLinkWidth(void*, unsigned* lanes) {
  *lanes = 16;
  return 0;
}

int nvmlDeviceGetNvLinkState(void* device, unsigned link, unsigned* is_active) {
  *is_active = is_bad(device) && link == 5 ? 0 : 1;
  return link < 18 ? 0 : 2;
}

int nvmlDeviceGetCurrentClocksEventReasons(void*, unsigned long long* reasons) {
  *reasons = 0x4;
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char*, void**) { return 0; }
}
// NOLINTEND(readability-identifier-naming)
