#include "frameworks/shell/conditions.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "core/text.hpp"
#include "frameworks/shell/gaps.hpp"

namespace plumbline::inline frameworks {
namespace {

/// A malformed test fails, with or without a `!`.
enum class Answer { no, yes, unknown, malformed };

Answer answer(bool holds) { return holds ? Answer::yes : Answer::no; }

Answer has_text(const std::string& word, bool wanted) {
  const bool is_empty = without_gaps(word, Gap::words).empty();
  return is_empty && has_gap(word) ? Answer::unknown : answer(is_empty != wanted);
}

Answer comparison(const std::string& left, const std::string& relation, const std::string& right,
                  bool is_doubled) {
  if (is_doubled && right == "*" && relation == "==") {
    return Answer::yes;
  }
  if (has_gap(left + right) || (is_doubled && right.find('(') != npos)) {
    return Answer::unknown;
  }
  if (relation.ends_with('=')) {
    return answer((is_doubled ? fnmatch(right.c_str(), left.c_str(), 0) == 0 : left == right) ==
                  (relation != "!="));
  }
  const auto first = to_integer(is_doubled && left.empty() ? "0" : left);
  const auto second = to_integer(is_doubled && right.empty() ? "0" : right);
  // In double brackets, other words are arithmetic, and a leading zero means octal.
  if (!first || !second || (is_doubled && (fits_any(left, "0?* -0*") || fits_any(right, "0?* -0*")))) {
    return !is_doubled && (left.empty() || right.empty()) ? Answer::malformed : Answer::unknown;
  }
  return answer(fits_any(relation, *first < *second   ? "-l? -ne"
                                   : *first > *second ? "-g? -ne"
                                                      : "-eq -[lg]e"));
}

Answer simple_condition(std::span<const std::string> words, bool is_doubled) {
  if (words.size() < 2) {
    return words.empty() ? Answer::no : has_text(words[0], true);
  }
  if (words.size() == 3 && fits_any(words[1], "= == != -eq -ne -[lg][te]")) {
    return comparison(words[0], words[1], words[2], is_doubled);
  }
  if (words[0] == "!" && (words.size() != 3 || !fits_any(words[1], "-[ao]"))) {
    const Answer inner = simple_condition(words.subspan(1), is_doubled);
    return inner > Answer::yes ? inner : answer(inner == Answer::no);
  }
  if (words.size() == 2 && fits_any(words[0], "-z -n")) {
    return has_text(words[1], words[0] == "-n");
  }
  return words.size() == 2 && !has_gap(words[0]) && !fits_any(words[0], "-?") ? Answer::malformed
                                                                              : Answer::unknown;
}

Answer joined_condition(std::span<const std::string> words, bool is_doubled) {
  // One true side decides an "or", and one false side an "and"; but in single brackets either may be
  // malformed.
  for (const Answer deciding : {Answer::yes, Answer::no}) {
    const char* name = deciding == Answer::yes ? (is_doubled ? "||" : "-o") : (is_doubled ? "&&" : "-a");
    const auto joint = std::ranges::find(words, name);
    if (joint - words.begin() >= (is_doubled ? 1 : 2) && words.end() - joint > (is_doubled ? 1 : 2)) {
      const Answer left = joined_condition({words.begin(), joint}, is_doubled);
      const Answer right = joined_condition({joint + 1, words.end()}, is_doubled);
      const bool are_known = std::max(left, right) <= Answer::yes;
      if ((left == deciding || right == deciding) && (is_doubled || are_known)) {
        return deciding;
      }
      return are_known ? left : Answer::unknown;
    }
  }
  return simple_condition(words, is_doubled);
}

}  // namespace

std::optional<bool> shell_condition(std::span<const std::string> words, bool is_doubled) {
  // This also bounds the recursion.
  constexpr size_t most_words = 200;
  const bool is_followed = words.size() <= most_words && std::ranges::none_of(words, is_uncounted) &&
                           std::ranges::count(words, "(") == 0;
  const Answer found = is_followed ? joined_condition(words, is_doubled) : Answer::unknown;
  return found == Answer::unknown ? std::nullopt : std::optional(found == Answer::yes);
}

bool fits_any(const std::string& text, std::string_view patterns) {
  return std::ranges::any_of(split(patterns, ' '),
                             [&](auto& one) { return fnmatch(one.c_str(), text.c_str(), 0) == 0; });
}

}  // namespace plumbline::inline frameworks
