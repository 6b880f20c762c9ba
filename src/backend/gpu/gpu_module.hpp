#pragma once

#include <memory>
#include <optional>
#include <string>

#include "backend/device.hpp"

namespace plumbline::inline backend {

struct GpuRequest {
  /// The index among the visible GPUs. By default it is the local rank, modulo their number.
  std::optional<int> index;
  int local_rank = 0;
  /// Without NCCL, GPU buffers are passed to a CUDA-aware MPI.
  bool uses_nccl = true;
  /// The longest wait for the GPU; 0 is no limit.
  double deadline_seconds = 0;
};

/// Loads the CUDA module, permanently, from PLUMBLINE_CUDA_MODULE or from ../lib beside the program's folder.
/// Throws RunError, saying what is missing.
std::unique_ptr<Device> open_gpu_device(const GpuRequest& request);

/// The module's one export. It returns null, having touched nothing, to a program of another build.
extern "C" Device* plumbline_open_gpu(const char* build_id, const GpuRequest& request);

/// Loads the CUDA module, and with it NVIDIA's libraries, without touching a GPU. Says why if it cannot.
std::optional<std::string> try_loading_gpu_libraries();

}  // namespace plumbline::inline backend
