#pragma once

#include <optional>
#include <string>

namespace plumbline {

/// Loads the CUDA module, and with it NVIDIA's libraries, without touching a GPU. Says why if it cannot.
std::optional<std::string> try_loading_gpu_libraries();

}  // namespace plumbline
