#include <algorithm>
#include <array>

#include "backend/check_kernel.hpp"
#include "backend/cuda/jobs.hpp"
#include "backend/cuda/sensors.hpp"
#include "backend/gpu/gpu_module.hpp"
#include "backend/nccl/nccl_communicator.hpp"
#include "core/clock.hpp"
#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/text.hpp"

namespace plumbline::cuda {
namespace {

int choose_gpu(const GpuRequest& request) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess || count == 0) {
    throw RunError("CUDA finds none ({}); check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES",
                   cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
  }
  if (request.index && *request.index >= count) {
    throw InputError("--cuda_device is {}, and this rank sees {}, numbered from 0", *request.index,
                     counted(count, "GPU"));
  }
  // Ranks that end up on the same GPU are detected later, by its UUID.
  return request.index.value_or(request.local_rank % count);
}

/// Formats the UUID as nvidia-smi does.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int byte = 0; byte < 16; ++byte) {
    const bool starts_group = byte == 0 || (byte >= 4 && byte <= 10 && byte % 2 == 0);
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[byte]));
  }
  return text;
}

std::string cuda_version(cudaError_t (*read)(int*)) {
  int version = 0;
  check(read(&version), "give its version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string pci_bus_id(const Gpu& gpu) {
  std::array<char, 32> text{};
  check(cudaDeviceGetPCIBusId(text.data(), text.size(), gpu.index()), "find the GPU's bus");
  return text.data();
}

/// Whether our kernels have a format for it.
bool has_format(DataType type) {
  return type == DataType::fp32 || type == DataType::tf32 || type == DataType::fp16 || type == DataType::bf16;
}

class CudaKernel : public PreparedKernel {
 public:
  CudaKernel(const Kernel& kernel, Gpu& gpu) : kernel_(kernel), facts_(describe(kernel)) {
    if (!has_format(facts_.type) && !std::holds_alternative<Gemm>(kernel) &&
        !std::holds_alternative<SortByExpert>(kernel)) {
      throw Unsupported("the GPU back end runs {} in fp32, tf32, fp16 and bf16, not in {}", facts_.operation,
                        to_string(facts_.type));
    }
    routine_ = std::visit([&](const auto& kind) { return prepare(kind, gpu); }, kernel);
  }

  void run(Stream& stream, std::span<void* const> operands, const KernelScalars& scalars) override {
    if (operands.size() != facts_.operands.size()) {
      throw RunError("{} takes {} operands, and was given {}", facts_.operation, facts_.operands.size(),
                     operands.size());
    }
    Call call(CudaStream::of(stream), operands, scalars);
    routine_(call);
  }

  /// A grouped GEMM cannot be captured in a graph, since the host chooses its sizes in each run.
  bool may_be_recorded() const override { return !std::holds_alternative<GroupedGemm>(kernel_); }

  std::string caveat() const override {
    const auto* gemm = std::get_if<Gemm>(&kernel_);
    return gemm != nullptr ? caveat_of(*gemm) : "";
  }

 private:
  Kernel kernel_;
  KernelFacts facts_;
  Routine routine_;
};

class CudaDevice : public Device {
 public:
  explicit CudaDevice(const GpuRequest& request)
      : uses_nccl_(request.uses_nccl),
        gpu_(choose_gpu(request), request.deadline_seconds),
        host_memory_(host_allocator(), gpu_.memory().capacity_bytes()),
        sensors_(pci_bus_id(gpu_)),
        word_(gpu_.scratch(sizeof(uint64_t))) {
    const cudaDeviceProp& properties = gpu_.properties();
    info_ = {.kind = "gpu",
             .name = static_cast<const char*>(properties.name),
             .uuid = uuid_text(properties.uuid),
             .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
             .free_memory_bytes = gpu_.memory().capacity_bytes(),
             .cache_bytes = properties.l2CacheSize,
             .versions = {{"compute_capability", fmt::format("{}.{}", properties.major, properties.minor)},
                          {"cuda", cuda_version(cudaRuntimeGetVersion)},
                          {"cuda_driver", cuda_version(cudaDriverGetVersion)},
                          {"cublas", cublas_version()},
                          {"cudnn", cudnn_version()},
                          {"nccl", nccl_version()}},
             .launch_seconds = time_launches()};
    if (std::string version = sensors_.driver_version(); !version.empty()) {
      info_.versions["nvidia_driver"] = std::move(version);
    }
  }

  const DeviceInfo& info() const override { return info_; }
  MemoryPool& memory() override { return gpu_.memory(); }
  MemoryPool& host_memory() override { return host_memory_; }
  std::vector<Reading> read_sensors() override { return sensors_.read(); }

  std::unique_ptr<Communicator> open_own_communicator(HostGroup& group) override {
    return uses_nccl_ ? open_nccl_communicator(group, gpu_) : nullptr;
  }

  std::unique_ptr<Stream> create_stream() override { return std::make_unique<CudaStream>(gpu_); }
  std::unique_ptr<Timer> create_timer() override { return create_event_timer(gpu_); }

  std::unique_ptr<PreparedKernel> prepare(const Kernel& kernel) override {
    check_kernel(kernel);
    return std::make_unique<CudaKernel>(kernel, gpu_);
  }

  void fill_random(Stream& stream, void* destination, const RandomFill& fill) override {
    if (fill.content == Content::permutation || fill.content == Content::offsets) {
      throw InputError("a permutation or offsets cannot be filled in one element at a time");
    }
    using Draw = FillJob::Draw;
    const FillJob job{
        .destination = destination,
        .type = fill.type,
        .draw = fill.content == Content::normal     ? Draw::normal
                : fill.content == Content::positive ? Draw::positive
                                                    : Draw::index,
        .seed = fill.seed,
        .mean = fill.mean,
        .deviation = fill.deviation,
        .index_limit = static_cast<uint64_t>(fill.content == Content::mask ? 2 : fill.index_limit),
        .run_elements = fill.run_elements,
        .global_run_elements = fill.global_run_elements,
        .first_index = fill.first_index};
    const bool may_pack = has_format(fill.type) && is_aligned(destination);
    queue_packs(CudaStream::of(stream), job,
                may_pack ? packing_of(fill.type, {fill.run_elements}) : Packing{fill.type}, fill.runs,
                fill.run_elements);
  }

  void fill_bytes(Stream& stream, void* destination, uint8_t value, int64_t bytes) override {
    CudaStream::of(stream).fill_bytes(destination, value, bytes);
  }

  void copy(Stream& stream, void* destination, const void* source, int64_t bytes) override {
    CudaStream::of(stream).copy(destination, source, bytes);
  }

  std::optional<int64_t> first_difference(Stream& stream, const void* left, const void* right,
                                          int64_t bytes) override {
    CudaStream& own = CudaStream::of(stream);
    const CompareJob job{.left = static_cast<const uint8_t*>(left),
                         .right = static_cast<const uint8_t*>(right),
                         .bytes = bytes,
                         .aligned = is_aligned(left) && is_aligned(right),
                         .first_difference = static_cast<uint64_t*>(word_.get())};
    int64_t first = 0;
    own.fill_bytes(word_.get(), 0xFF, sizeof(first));
    queue_elements(own, job, ceil_div(bytes, pack_bytes));
    own.copy_and_wait(&first, word_.get(), sizeof(first));
    return first < 0 ? std::nullopt : std::optional(first);
  }

  void upload(Stream& stream, void* destination, const void* host_source, int64_t bytes) override {
    CudaStream::of(stream).copy_and_wait(destination, host_source, bytes);
  }

  void download(Stream& stream, void* host_destination, const void* source, int64_t bytes) override {
    CudaStream::of(stream).copy_and_wait(host_destination, source, bytes);
  }

 private:
  static bool is_aligned(const void* address) {
    return reinterpret_cast<uintptr_t>(address) % pack_bytes == 0;
  }

  /// Returns the median launch time over a few bursts, each too short to fill the driver's queue. It also
  /// checks that this GPU can run our kernels.
  double time_launches() {
    constexpr int launches = 100;
    CudaStream stream(gpu_);
    std::array<double, 5> bursts{};
    for (double& seconds : bursts) {
      const Stopwatch host;
      for (int launch = 0; launch < launches; ++launch) {
        queue_elements(stream, SetWordJob{{}, static_cast<uint64_t*>(word_.get()), 0}, 1);
      }
      seconds = host.seconds() / launches;
      stream.synchronize();
    }
    std::ranges::sort(bursts);
    return bursts[bursts.size() / 2];
  }

  bool uses_nccl_;
  Gpu gpu_;
  MemoryPool host_memory_;
  Sensors sensors_;
  Scratch word_;
  DeviceInfo info_;
};

}  // namespace
}  // namespace plumbline::cuda

extern "C" [[gnu::visibility("default")]] plumbline::Device* plumbline::plumbline_open_gpu(
    const char* build_id, const GpuRequest& request) {
  return std::string_view(build_id) == PLUMBLINE_BUILD_ID ? new cuda::CudaDevice(request) : nullptr;
}
