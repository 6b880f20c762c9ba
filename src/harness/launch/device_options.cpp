#include "harness/launch/device_options.hpp"

#include "core/error.hpp"

namespace plumbline {

Option device_option() {
  return {"device", OptionKind::value, "auto|cpu|cuda",
          "What is measured (default: auto, a GPU for each rank if there is one)"};
}

DeviceOptions read_device_options(const Arguments& arguments, double timeout_seconds) {
  constexpr int64_t most_threads = 4096;
  const std::string device = arguments.choice("device", {"auto", "cpu", "cuda", "gpu"}).value_or("auto");
  const auto backend = arguments.choice("backend", {"mpi", "nccl", "gloo"});
  if (backend == "nccl" && device == "cpu") {
    throw InputError("NCCL moves only GPU memory; use --backend mpi with --device cpu");
  }
  DeviceOptions options{.threads = arguments.integer("threads", 1, most_threads),
                        .gpu_index = arguments.integer("cuda_device", 0),
                        .uses_nccl = backend.value_or("nccl") == "nccl",
                        .timeout_seconds = timeout_seconds};
  if (device == "cuda" || device == "gpu" || backend == "nccl") {
    options.choice = DeviceChoice::gpu;
  } else if (device == "cpu" || backend) {
    options.choice = DeviceChoice::cpu;
  }
  return options;
}

}  // namespace plumbline
