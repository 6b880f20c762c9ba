#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace plumbline::inline core {

constexpr int64_t kibibyte = 1024;
constexpr int64_t mebibyte = 1024 * kibibyte;
constexpr int64_t gibibyte = 1024 * mebibyte;
constexpr double seconds_per_hour = 3600;
constexpr double seconds_per_day = 24 * seconds_per_hour;

/// "8", "64K", "1.5g", "24GiB". Every suffix is a power of 1024.
std::optional<int64_t> to_size_bytes(std::string_view text);

/// At least three significant digits, never with an exponent.
std::string format_number(double value);
/// "512 B", "1.50 GiB".
std::string format_bytes(int64_t bytes);
/// "12.3 us", "4.56 s", "2.50 h".
std::string format_seconds(double seconds);
/// Powers of 1000: format_rate(1.5e12, "FLOP/s") is "1.50 TFLOP/s".
std::string format_rate(double per_second, std::string_view unit);
/// "1,234,567".
std::string format_count(int64_t count);
/// A share of 0.456 is "45.6%".
std::string format_percent(double share);

}  // namespace plumbline::inline core
