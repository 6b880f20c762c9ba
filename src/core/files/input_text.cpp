#include "core/files/input_text.hpp"

#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "core/utf8.hpp"

namespace plumbline::inline core {
namespace {

/// Line ends and invisible characters, each with the plain form that the readers get in its place.
constexpr auto plain_forms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"\r\r\n", "\n"},  // Python's csv module writes this on Windows.
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\u00A0", " "},  // Spreadsheets separate thousands with these two no-break spaces.
    {"\u202F", " "},
    {"\u200B", ""},  // Text from a web page may hold zero-width spaces.
    {"\uFEFF", ""},  // Files that were joined each bring a byte-order mark.
});

void check_is_plain_text(std::string_view text, std::string_view source) {
  if (text.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", source);
  }
  if (text.starts_with("{\\rtf")) {
    throw InputError("{} is rich text; save it as plain text", source);
  }
  if (const size_t nul = text.find('\0'); nul != npos) {
    throw InputError(
        "{} is not a text file: line {} has a NUL byte. Give UTF-8, or UTF-16 with a byte-order mark: gunzip "
        "a "
        "compressed file, save a workbook as CSV, or clean a crashed job's log with tr -d '\\0'",
        source, std::ranges::count(text.substr(0, nul), '\n') + 1);
  }
}

}  // namespace

void check_starts_as_text(std::string_view first_bytes, std::string_view source) {
  // The last character may be cut in two, which is no error here.
  check_is_plain_text(to_utf8(first_bytes, marked_encoding(first_bytes), InvalidBytes::escape).value_or(""),
                      source);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a caller moves a large file in, to free it here.
std::string decode_text(std::string bytes, std::string_view source) {
  // A file without a mark declares no encoding, and may have a comment in Latin-1.
  const char* encoding = marked_encoding(bytes);
  auto text = to_utf8(bytes, encoding, encoding != nullptr ? InvalidBytes::refuse : InvalidBytes::escape);
  if (!text) {
    throw InputError("{} cannot be decoded as {}; copy it again, or save it as UTF-8", source,
                     encoding != nullptr ? encoding : "text");
  }
  check_is_plain_text(*text, source);
  for (const auto& [form, plain] : plain_forms) {
    // This search is far faster than Boost's, and most files have none of the forms.
    if (text->find(form) != npos) {
      boost::replace_all(*text, form, plain);
    }
  }
  return std::move(*text);
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\n";
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string without_colours(std::string_view line) {
  std::string plain;
  for (size_t code = 0; (code = line.find("\x1b[")) != std::string_view::npos;) {
    plain += line.substr(0, code);
    line.remove_prefix(std::min(line.find_first_not_of("0123456789;", code + 2), line.size() - 1) + 1);
  }
  return plain.append(line);
}

void check_line_length(std::string_view line, int64_t number, std::string_view source) {
  constexpr int64_t longest_line_bytes = 4 * mebibyte;
  if (std::ssize(line) > longest_line_bytes) {
    throw InputError("{}, line {} is longer than {}, the limit; check the path, or take that line out",
                     source, number, format_bytes(longest_line_bytes));
  }
}

}  // namespace plumbline::inline core
