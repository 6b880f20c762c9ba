#pragma once

#include <string>

#include "profile/records.hpp"

namespace plumbline::inline profile {

/// Two healthy runs of the same measurement seldom differ by more than this ratio.
constexpr double repeatable_ratio = 1.25;

/// A sentence that says that `what` takes `ratio` times as long in `rival` as in `used`.
std::string describe_conflict(const std::string& what, double ratio, const Run& rival, const Run& used);

}  // namespace plumbline::inline profile
