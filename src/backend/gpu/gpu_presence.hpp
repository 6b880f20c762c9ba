#pragma once

#include <cstdint>
#include <filesystem>

namespace plumbline::inline backend {

/// Whether this process has been given an NVIDIA GPU, working or not. It loads no library. `visible_devices`
/// is CUDA_VISIBLE_DEVICES, or null.
bool has_gpu(const char* visible_devices, const std::filesystem::path& root = "/");

/// NVIDIA's GPUs on this host's bus, whoever they were given to, and with or without a driver.
int64_t installed_gpus(const std::filesystem::path& root = "/");

}  // namespace plumbline::inline backend
