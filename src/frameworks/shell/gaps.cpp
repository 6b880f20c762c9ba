#include "frameworks/shell/gaps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"

namespace plumbline::inline frameworks {
namespace {

// A gap is its kind, its three texts with the high bit of each byte set, and a closing mark.
constexpr std::string_view gap_kinds = "\1\2\3";
constexpr char gap_end = '\4';
constexpr char high_bit = '\x80';

}  // namespace

std::string Gap::spelled() const {
  std::string letters = fmt::format(" {}\n {}\n {}", printable(origin), printable(place), variable);
  for (char& letter : letters) {
    letter = static_cast<char>(((letter & high_bit) == 0 ? letter : '?') | high_bit);
  }
  return static_cast<char>(kind) + letters + gap_end;
}

std::string Gap::described() const {
  const std::string source = origin + " on " + place;
  return variable.empty() || origin == "$" + variable ? source
                                                      : fmt::format("${} (from {})", variable, source);
}

std::vector<Gap> gaps_in(std::string_view text, Gap::Kind last) {
  const std::string_view kinds = gap_kinds.substr(0, last);
  std::vector<Gap> gaps;
  for (size_t at = text.find_first_of(kinds); at != npos; at = text.find_first_of(kinds, at + 1)) {
    std::string letters(text.substr(at + 1, text.find(gap_end, at) - at - 1));
    std::ranges::for_each(letters, [](char& letter) { letter = static_cast<char>(letter & ~high_bit); });
    std::vector<std::string> texts = split(letters, '\n');
    texts.resize(3, " ");
    gaps.push_back({Gap::Kind{text[at]}, texts[0].substr(1), texts[1].substr(1), texts[2].substr(1)});
  }
  return gaps;
}

bool has_gap(std::string_view text) { return text.find_first_of(gap_kinds) != npos; }
bool is_unknown(std::string_view text) { return text.find_first_of(gap_kinds.substr(1)) != npos; }
bool is_uncounted(std::string_view text) { return text.find(Gap::words) != npos; }

std::string named_gap(const std::string& value, const std::string& variable) {
  const bool is_one_gap = value.find_first_of(gap_kinds) == 0 && value.find(gap_end) == value.size() - 1;
  const Gap gap = is_one_gap ? gaps_in(value)[0] : Gap();
  return is_one_gap && gap.variable.empty() ? Gap{gap.kind, gap.origin, gap.place, variable}.spelled()
                                            : value;
}

std::string as_one_word(std::string text) {
  std::ranges::replace(text, Gap::words, Gap::text);
  return text;
}

std::string without_gaps(std::string_view text, Gap::Kind last) {
  std::string kept;
  bool is_inside = false;
  for (const char letter : text) {
    is_inside = is_inside || (letter >= Gap::unset && letter <= last);
    kept.append(is_inside ? 0 : 1, letter);
    is_inside = is_inside && letter != gap_end;
  }
  return kept;
}

std::string_view after_gaps(std::string_view text) { return text.substr(text.rfind(gap_end) + 1); }

std::string without_gap_marks(std::string_view text) {
  std::string plain(text);
  std::ranges::replace_if(plain, [](char letter) { return letter >= 0 && letter <= gap_end; }, ' ');
  return plain;
}

}  // namespace plumbline::inline frameworks
