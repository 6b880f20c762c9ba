#include "core/clock.hpp"

#include <chrono>
#include <thread>

namespace plumbline::inline core {

using Seconds = std::chrono::duration<double>;

double steady_seconds() { return Seconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

void sleep_seconds(double seconds) { std::this_thread::sleep_for(Seconds(seconds)); }

}  // namespace plumbline::inline core
