#include "core/units.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"

namespace plumbline::inline core {

std::optional<int64_t> to_size_bytes(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto number = to_number(text.substr(0, digits));
  std::string suffix = lower_case(text.substr(digits));
  std::erase(suffix, ' ');
  int power = 0;
  if (!suffix.empty() && suffix != "b") {
    const size_t position = std::string_view("kmgt").find(suffix[0]);
    const std::string rest = suffix.substr(1);
    if (position == std::string_view::npos || (!rest.empty() && rest != "b" && rest != "ib")) {
      return std::nullopt;
    }
    power = static_cast<int>(position) + 1;
  }
  const double bytes = std::ldexp(number.value_or(0), 10 * power);
  if (!number || bytes > 0x1p53 || (power == 0 && bytes != std::floor(bytes))) {
    return std::nullopt;
  }
  return static_cast<int64_t>(bytes);
}

std::string format_number(double value) {
  if (value == 0 || !std::isfinite(value)) {
    return fmt::format("{}", value);
  }
  // The factor puts 9.996, which rounds to 10.0, in the next decade.
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(value) / 0.9995)));
  return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 0, 12));
}

std::string format_bytes(int64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; std::abs(value) >= 1024; ++unit) {
    value /= 1024;
  }
  const bool whole = value == std::floor(value);
  return fmt::format("{} {}", whole ? fmt::format("{:.0f}", value) : format_number(value), units.at(unit));
}

std::string format_seconds(double seconds) {
  struct Scale {
    double below_seconds;
    double unit_seconds;
    std::string_view name;
  };
  constexpr std::array<Scale, 5> scales{{{0.9995e-6, 1e-9, "ns"},
                                         {0.9995e-3, 1e-6, "us"},
                                         {0.9995, 1e-3, "ms"},
                                         {600, 1, "s"},
                                         {7200, 60, "min"}}};
  if (seconds == 0) {
    return "0 s";
  }
  for (const Scale& scale : scales) {
    if (std::abs(seconds) < scale.below_seconds) {
      return fmt::format("{} {}", format_number(seconds / scale.unit_seconds), scale.name);
    }
  }
  return format_number(seconds / 3600) + " h";
}

std::string format_rate(double per_second, std::string_view unit) {
  constexpr std::array prefixes{"", "k", "M", "G", "T", "P", "E"};
  size_t prefix = 0;
  for (; per_second >= 999.5 && prefix + 1 < prefixes.size(); ++prefix) {
    per_second /= 1000;
  }
  return fmt::format("{} {}{}", format_number(per_second), prefixes.at(prefix), unit);
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const int64_t first_digit = count < 0 ? 1 : 0;
  for (int64_t position = std::ssize(text) - 3; position > first_digit; position -= 3) {
    text.insert(text.begin() + position, ',');
  }
  return text;
}

std::string format_percent(double share) { return fmt::format("{:.1f}%", 100 * share); }

}  // namespace plumbline::inline core
