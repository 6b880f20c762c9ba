#pragma once

#include <array>
#include <string>

#include "collectives/routes.hpp"
#include "harness/case.hpp"

namespace plumbline::inline collectives {

struct Computation {
  Kernel kernel;
  int64_t repeats = 1;
};

/// Times the computation alone, on every rank at once.
Case computation_case(const Computation& computation, GroupPlacement group, const DeviceInfo& device);

/// Times communication alone, computation alone, and both together; the last case adds to `Run::overlaps`.
/// Communication is always asynchronous, since a library's blocking call may use another algorithm.
std::array<Case, 3> overlap_cases(const Traffic& traffic, const Computation& computation,
                                  GroupPlacement group, const DeviceInfo& device);

}  // namespace plumbline::inline collectives
