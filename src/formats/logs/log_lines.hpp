#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

/// A line without colours, comment marks or a launcher's tags. Other prefixes, such as "0:" or a date, stay:
/// readers look for their words anywhere in the line.
struct LogLine {
  int64_t number = 0;
  std::vector<std::string> words;
  /// The words, separated by single spaces.
  std::string text;
  /// Whether an NCCL debug message was cut from this line. The last word then ends in its host name.
  bool interrupted = false;

  bool contains(std::string_view phrase) const { return text.find(phrase) != std::string::npos; }
  std::optional<size_t> position(std::string_view word) const;
  /// What follows the phrase, up to the first of `stops`. Empty if the phrase is absent.
  std::string after(std::string_view phrase, std::string_view stops = " ,") const;
};

/// Splits a log into cleaned lines, dropping empty ones. Throws InputError if the log is too large.
std::vector<LogLine> clean_lines(std::string_view text, const std::string& file);

/// A number as a program printed it.
struct Printed {
  double value = 0;
  /// The rounding error, which is half a unit of the last digit.
  double error = 0;

  double relative_error() const { return error / value; }
  /// Divides `amount` by this number, such as to get a rate from a time.
  Printed into(double amount) const;
  /// Whether one value could round to both numbers, allowing a further relative error of `share`.
  bool agrees_with(const Printed& other, double share = 0.002) const;
};

std::optional<Printed> to_printed(std::string_view word);

/// Returns the printed time, or the time that follows from the printed rate if that is more precise.
double finer_seconds(const Printed& time, const Printed& rate, double amount);

}  // namespace plumbline::inline formats
