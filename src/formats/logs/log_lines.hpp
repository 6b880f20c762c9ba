#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline {

/// A line without colours, comment marks or a launcher's tags. Other prefixes, such as "0:" or a date, stay:
/// readers look for their words anywhere in the line.
struct LogLine {
  int64_t number = 0;
  std::vector<std::string> words;
  /// The words, separated by single spaces.
  std::string text;
  /// NCCL's debugging output began here, and is cut off. The last word ends in its host's name.
  bool interrupted = false;

  bool contains(std::string_view phrase) const { return text.find(phrase) != std::string::npos; }
  std::optional<size_t> position(std::string_view word) const;
  /// What follows the phrase, up to the first of `stops`. Empty if the phrase is absent.
  std::string after(std::string_view phrase, std::string_view stops = " ,") const;
};

/// Leaves out the lines that have no words. Throws InputError if too much is left.
std::vector<LogLine> clean_lines(std::string_view text, const std::string& file);

/// A number as a program printed it.
struct Printed {
  double value = 0;
  /// Half a unit of its last digit.
  double error = 0;

  double relative_error() const { return error / value; }
  /// `amount` divided by this, such as a rate from a time.
  Printed into(double amount) const;
  /// Whether one number could round to both, after allowing a further share for each.
  bool agrees_with(const Printed& other, double share = 0.002) const;
};

std::optional<Printed> to_printed(std::string_view word);

/// The printed time, unless it is coarse and the time that follows from a printed rate is finer.
double finer_seconds(const Printed& time, const Printed& rate, double amount);

}  // namespace plumbline
