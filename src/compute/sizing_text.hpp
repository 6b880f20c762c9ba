#pragma once

#include <string>

#include "profile/records.hpp"

// The text format of EleutherAI's sizing scripts, which their CSV converter reads. As there, a time is the
// minimum over samples. Numbers have more decimals, and never an exponent.

namespace plumbline::inline compute {

std::string sizing_header(const Run& run);

/// Prints "{time_label}: seconds" and, for a row with FLOPs, "{rate_label}: TFLOP/s". A row without a time
/// gets a line that says why, which the converter ignores.
std::string sizing_lines(const Measurement& row, const std::string& time_label,
                         const std::string& rate_label);

/// Prints the two lines of one GEMM or block, starting with "Elapsed time for {subject}".
std::string sizing_lines(const Measurement& row, const std::string& subject);

std::string device_text(const Measurement& row);

/// The size of a dimension in the row's shape, or 0.
int64_t dimension_of(const Measurement& row, std::string_view name);

std::string sizing_gemms_text(const Run& run);

}  // namespace plumbline::inline compute
