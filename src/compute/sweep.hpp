#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/cli/options.hpp"

namespace plumbline::inline compute {

/// Adds --NAME, which takes a list, and --NAME_range.
void add_axis_options(std::vector<Option>& options, const std::string& name, const std::string& help,
                      std::vector<std::string> aliases = {});

bool has_axis(const Arguments& arguments, const std::string& name);

/// The values of an axis, without repeats. A range excludes its stop. Throws InputError.
std::vector<int64_t> read_axis(const Arguments& arguments, const std::string& name,
                               std::vector<int64_t> fallback);

/// Every combination, with the last axis changing fastest. Throws InputError above a million.
std::vector<std::vector<int64_t>> combinations(const std::vector<std::vector<int64_t>>& axes);

/// Throws InputError if a sweep has more than a million cases.
void check_sweep_size(double cases);

}  // namespace plumbline::inline compute
