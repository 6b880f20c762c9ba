#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

// What the readers of users' text share, beside `decode_text`. docs/input-files.md states the limits.

namespace plumbline::inline core {

/// Throws InputError if a file's first bytes show that it is not plain text, so that the rest is not read.
void check_starts_as_text(std::string_view first_bytes, std::string_view source);

/// Removes spaces, tabs and line ends from both ends.
std::string_view trimmed(std::string_view text);

/// Removes ANSI colour codes.
std::string without_colours(std::string_view line);

/// Throws InputError for a line too long to be split into words.
void check_line_length(std::string_view line, int64_t number, std::string_view source);

/// Calls `visit(number, line)` for each line that is not empty. Lines count from 1.
template <typename Visit>
void for_each_line(std::string_view text, std::string_view source, const Visit& visit) {
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.front() == '\n' ? 0 : text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (!line.empty()) {
      check_line_length(line, number, source);
      visit(number, line);
    }
  }
}

}  // namespace plumbline::inline core
