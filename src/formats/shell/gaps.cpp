#include "formats/shell/gaps.hpp"

#include "core/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace plumbline {
namespace {

// A gap is: opening, [the variable that holds it, a colon,] [an @ if it is opaque,] its origin, closing.
constexpr char opening = '\x01';
constexpr char closing = '\x02';

std::vector<std::string_view> gaps_in(std::string_view text) {
  std::vector<std::string_view> gaps;
  for (size_t start = text.find(opening); start != npos; start = text.find(opening, start + 1)) {
    if (const size_t end = text.find(closing, start); end != npos) {
      gaps.push_back(text.substr(start, end + 1 - start));
    }
  }
  return gaps;
}

}  // namespace

std::string unset_gap(std::string_view variable) { return opening + std::string(variable) + closing; }

std::string opaque_gap(std::string_view label) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  return unset_gap("@" + std::string(label.begin(), std::find_if_not(label.begin(), label.end(), is_plain)));
}

std::string named_gap(std::string value, std::string_view variable) {
  if (value.starts_with(opening) && value.find(closing) == value.size() - 1 && value.find(':') == npos &&
      value != unset_gap(variable)) {
    value.insert(1, std::string(variable) + ":");
  }
  return value;
}

bool has_gap(std::string_view text) { return text.find(opening) != npos; }

std::optional<std::string> first_gap(std::string_view text) {
  const std::vector<std::string_view> gaps = gaps_in(text);
  return gaps.empty() ? std::nullopt : std::optional(std::string(gaps.front()));
}

std::string without_unset_gaps(std::string_view text) {
  std::string kept;
  size_t copied = 0;
  for (const std::string_view gap : gaps_in(text)) {
    const auto start = static_cast<size_t>(gap.data() - text.data());
    if (gap.find('@') == npos && start >= copied) {
      kept += text.substr(copied, start - copied);
      copied = start + gap.size();
    }
  }
  return kept.append(text.substr(copied));
}

std::vector<std::string> gap_names(std::string_view text) {
  std::vector<std::string> names;
  for (std::string_view gap : gaps_in(text)) {
    gap = gap.substr(1, gap.size() - 2);
    const size_t colon = gap.find(':');
    const std::string_view origin = gap.substr(colon + 1);
    const std::string shown =
        origin.starts_with('@') ? fmt::format("$({}...)", origin.substr(1)) : fmt::format("${}", origin);
    names.push_back(colon == npos ? shown : fmt::format("${} (from {})", gap.substr(0, colon), shown));
  }
  return names;
}

std::string_view after_gaps(std::string_view text) { return text.substr(text.rfind(closing) + 1); }

std::string without_gap_marks(std::string_view text) {
  std::string plain(text);
  std::replace_if(
      plain.begin(), plain.end(), [](char letter) { return letter == opening || letter == closing; }, ' ');
  return plain;
}

}  // namespace plumbline
