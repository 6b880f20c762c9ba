#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline frameworks {

/// Stands, inside a word, for text that the script alone does not give. It is spelled with characters that
/// mean nothing to bash, so that it passes through assignments, splitting and `eval` like any other text.
struct Gap {
  enum Kind : char {
    unset = 1,  ///< an unset variable, which is empty, but which a message may have to name
    text,       ///< any text
    words,      ///< any text, in any number of words
  };

  Kind kind = text;
  /// Such as "$1", "$(wc ...)" or "read".
  std::string origin;
  /// Such as "line 3".
  std::string place;
  /// The first variable that it was read from, if any.
  std::string variable;

  std::string spelled() const;
  /// Such as "$DATA on line 9" or "$NODES (from $(wc ...) on line 3)".
  std::string described() const;
};

/// Returns the gaps whose kind is at most `last`.
std::vector<Gap> gaps_in(std::string_view text, Gap::Kind last = Gap::words);
bool has_gap(std::string_view text);
/// Whether it has a gap other than an unset variable.
bool is_unknown(std::string_view text);
/// Whether the text may expand to any number of words.
bool is_uncounted(std::string_view text);

/// If `value` is a single gap, records that it was read from `variable`, so that messages can name it.
std::string named_gap(const std::string& value, const std::string& variable);
/// Turns each `Gap::words` in the text into a `Gap::text`.
std::string as_one_word(std::string text);
/// Takes out the gaps up to the kind `last`.
std::string without_gaps(std::string_view text, Gap::Kind last = Gap::unset);
/// What follows the last gap.
std::string_view after_gaps(std::string_view text);
/// Blanks out the characters that spell gaps.
std::string without_gap_marks(std::string_view text);

}  // namespace plumbline::inline frameworks
