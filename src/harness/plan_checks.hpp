#pragma once

#include <vector>

#include "harness/case.hpp"
#include "harness/launch/machine.hpp"

namespace plumbline {

/// A sweep skips the cases that are too large, but a request with nothing else is a mistake.
void check_something_fits(const std::vector<Case>& cases, const Machine& machine);

/// Ranks that were given different options or variables would wait for each other for ever.
/// Every rank calls it together, and all throw AgreedError.
void check_same_cases(const std::vector<Case>& cases, HostGroup& world);
/// The same for any text that says what the rank is to do.
void check_same_work(const std::string& outline, HostGroup& world);

}  // namespace plumbline
