#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace plumbline::cuda {

/// Blocks the stream until the host raises *opened, in mapped memory, to `ticket`. It times out after about
/// 20 ms, so a host that synchronises meanwhile is only delayed.
cudaError_t launch_gate(const volatile uint64_t* opened, uint64_t ticket, cudaStream_t stream);

}  // namespace plumbline::cuda
