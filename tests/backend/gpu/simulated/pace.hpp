#pragma once

#include <cstdint>
#include <functional>

// With SIMULATED_DROOP set, the GPU keeps a time of its own, and its clock falls under load as at a power
// limit: from the full rate when it has been idle, to 0.6 of it when it has run nothing but GEMMs.

namespace plumbline::simulated {

/// What events show. Without a droop, it is the host's clock.
double device_seconds();

/// Runs what is queued. The host's time outside this call is the GPU's idle time.
void while_busy(const std::function<void()>& run_queued_work);

/// At the full clock, a GEMM runs at 50 MFLOP/s, and any other kernel takes 100 us.
void spend_on_gemm(int64_t flops);
void spend_on_light_kernel();
/// With SIMULATED_SLOW_PLANNING set, the host takes 0.1 s to choose a GEMM's kernel, and the GPU cools.
void spend_on_planning();

}  // namespace plumbline::simulated
