#include "backend/gpu/simulated/pace.hpp"

#include <cmath>
#include <cstdlib>

#include "core/clock.hpp"

namespace plumbline::simulated {
namespace {

const bool droops = std::getenv("SIMULATED_DROOP") != nullptr;
double own_seconds = 0;
double idle_since_seconds = steady_seconds();
/// The share of the recent past that went to GEMMs.
double heat = 0;

void pass(double seconds, double load) {
  constexpr double memory_seconds = 0.2;
  own_seconds += seconds;
  heat = load + (heat - load) * std::exp(-seconds / memory_seconds);
}

double clock_share() { return 1 - 0.4 * heat; }

}  // namespace

double device_seconds() { return droops ? own_seconds : steady_seconds(); }

void while_busy(const std::function<void()>& run_queued_work) {
  // The shortest gaps are left out, so that a test's samples agree and are soon enough.
  if (const double idle_seconds = steady_seconds() - idle_since_seconds; idle_seconds > 1e-3) {
    pass(idle_seconds, 0);
  }
  run_queued_work();
  idle_since_seconds = steady_seconds();
}

void spend_on_gemm(int64_t flops) { pass(static_cast<double>(flops) / 50e6 / clock_share(), 1); }

void spend_on_light_kernel() { pass(100e-6 / clock_share(), 0); }

void spend_on_planning() {
  if (std::getenv("SIMULATED_SLOW_PLANNING") != nullptr) {
    sleep_seconds(0.1);
  }
}

}  // namespace plumbline::simulated
