#include "backend/gpu/simulated/runtime.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/gpu/simulated/pace.hpp"
#include "core/clock.hpp"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

using plumbline::simulated::Step;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): NVIDIA's.
struct CUgraph_st {
  std::vector<Step> steps;
};

struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  std::deque<Step> steps;
  std::optional<CUgraph_st> capture;
  bool is_destroyed = false;
};

struct CUevent_st {
  /// Of its latest mark; NaN until the stream reaches that.
  std::shared_ptr<double> seconds;
};

namespace plumbline::simulated {
namespace {

/// Plans are made for the total. Little of it is free, so that work too large for a host to simulate is
/// skipped.
constexpr size_t total_bytes = size_t{80} << 30;
constexpr size_t memory_bytes = size_t{256} << 20;
constexpr size_t page_bytes = 4096;

/// Newest first, so that a side stream runs ahead of whatever it does not wait for.
std::list<CUstream_st> streams;
std::map<const char*, size_t> device_blocks;
std::map<const char*, size_t> host_blocks;
char* const arena = static_cast<char*>(
    mmap(nullptr, 2 * memory_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
int current_device = 0;

bool lies_in(const std::map<const char*, size_t>& blocks, const void* address, size_t bytes) {
  const auto* first = static_cast<const char*>(address);
  const auto after = blocks.upper_bound(first);
  return after != blocks.begin() && first + bytes <= std::prev(after)->first + std::prev(after)->second;
}

bool is_reachable(const void* address, size_t bytes) {
  return is_on_device(address, bytes) || lies_in(host_blocks, address, bytes);
}

void require_no_capture() {
  for (const CUstream_st& stream : streams) {
    require(!stream.capture, "the host neither waits nor allocates while it records a graph");
  }
}

void advance() {
  require_no_capture();
  if (std::ranges::all_of(streams, [](const CUstream_st& stream) { return stream.steps.empty(); })) {
    return;
  }
  mprotect(arena, 2 * memory_bytes, PROT_READ | PROT_WRITE);
  while_busy([] {
    for (CUstream_st& stream : streams) {
      while (!stream.steps.empty() && stream.steps.front()()) {
        stream.steps.pop_front();
      }
    }
  });
  mprotect(arena, 2 * memory_bytes, PROT_NONE);
  streams.remove_if([](const CUstream_st& stream) { return stream.is_destroyed && stream.steps.empty(); });
}

void finish_all() {
  const Stopwatch waited;
  do {
    require(waited.seconds() < 60, "a call without a deadline does not wait for work that hangs");
    advance();
  } while (std::ranges::any_of(streams, [](const CUstream_st& stream) { return !stream.steps.empty(); }));
}

bool has_happened(const std::shared_ptr<double>& seconds) { return !seconds || !std::isnan(*seconds); }

/// The first gap that holds it, and a poisoned page after it.
char* find_room(size_t bytes) {
  const char* start = arena;
  size_t used = 0;
  for (const auto& [address, size] : device_blocks) {
    used += size;
    start = start + bytes + page_bytes <= address ? start : address + (size / page_bytes + 2) * page_bytes;
  }
  const bool fits = used + bytes <= memory_bytes && start + bytes + page_bytes <= arena + 2 * memory_bytes;
  return fits ? const_cast<char*>(start) : nullptr;
}

}  // namespace

void require(bool holds, const std::string& rule) {
  if (!holds) {
    std::fprintf(stderr, "The simulated GPU requires that %s.\n", rule.c_str());
    std::abort();
  }
}

bool is_on_device(const void* address, size_t bytes) { return lies_in(device_blocks, address, bytes); }

void queue_step(cudaStream_t stream, Step step) {
  require(stream != nullptr, "no work goes to the default stream");
  if (stream->capture) {
    stream->capture->steps.push_back(std::move(step));
  } else {
    stream->steps.push_back(std::move(step));
  }
}

void queue_work(cudaStream_t stream, std::function<void()> work) {
  queue_step(stream, [work = std::move(work)] {
    work();
    return true;
  });
}

}  // namespace plumbline::simulated

using namespace plumbline::simulated;

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "a simulated error"; }
cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const char* setting = std::getenv("SIMULATED_GPUS");
  *count = setting != nullptr ? std::stoi(setting) : 8;
  return *count > 0 ? cudaSuccess : cudaErrorInsufficientDriver;
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  require(device == current_device, "the process keeps to its own GPU");
  *properties = {};
  std::snprintf(properties->name, sizeof(properties->name), "Simulated GPU");
  properties->uuid.bytes[15] = static_cast<char>(device);
  properties->major = 9;
  properties->totalGlobalMem = total_bytes;
  // So small that a host can simulate the GEMM that empties it.
  properties->l2CacheSize = 4 << 10;
  properties->multiProcessorCount = 2;
  properties->maxThreadsPerMultiProcessor = 2048;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02x:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = memory_bytes;
  *total = total_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  require_no_capture();
  char* room = find_room(bytes);
  if (room == nullptr) {
    return cudaErrorMemoryAllocation;
  }
  device_blocks[room] = bytes;
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(room, bytes + page_bytes);
  ASAN_UNPOISON_MEMORY_REGION(room, bytes);
#endif
  *address = room;
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  finish_all();
  require(device_blocks.erase(static_cast<char*>(address)) == 1, "memory is freed once");
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  *address = std::aligned_alloc(page_bytes, (bytes / page_bytes + 1) * page_bytes);
  host_blocks[static_cast<char*>(*address)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  finish_all();
  host_blocks.erase(static_cast<char*>(address));
  std::free(address);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  require(is_reachable(address, bytes), "a fill stays within its allocation");
  queue_work(stream, [=] {
    std::memset(address, value, bytes);
    spend_on_light_kernel();
  });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  require(is_reachable(to, bytes) || is_reachable(from, bytes), "a copy stays within its allocations");
  queue_work(stream, [=] {
    std::memcpy(to, from, bytes);
    spend_on_light_kernel();
  });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = &streams.emplace_front();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->is_destroyed = true;
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  advance();
  return stream->steps.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  require(!stream->capture, "a graph waits for no event from outside it");
  queue_step(stream, [seconds = event->seconds] { return has_happened(seconds); });
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  require(!stream->capture, "no time is taken inside a graph");
  event->seconds = std::make_shared<double>(NAN);
  queue_work(stream, [seconds = event->seconds] { *seconds = device_seconds(); });
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  advance();
  return has_happened(event->seconds) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t stop) {
  require(start->seconds && stop->seconds && !std::isnan(*stop->seconds - *start->seconds),
          "a time is read after both of its marks");
  *milliseconds = static_cast<float>(1e3 * (*stop->seconds - *start->seconds));
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  require_no_capture();
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = new CUgraph_st(std::move(*stream->capture));
  stream->capture.reset();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long) {
  *executable = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  stream->steps.insert(stream->steps.end(), executable->steps.begin(), executable->steps.end());
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
