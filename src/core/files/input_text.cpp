#include "core/files/input_text.hpp"

#include <iconv.h>

#include <array>
#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace plumbline {
namespace {

using Pair = std::pair<std::string_view, std::string_view>;

/// What people give in place of a text file, by its first bytes.
constexpr auto other_kinds = std::to_array<Pair>({
    {"version https://git-lfs", "a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"\x1F\x8B", "compressed; unpack it with gunzip"},
    {"PK\x03\x04", "a workbook or a zip archive; save the sheet as CSV, or unpack the archive"},
    {"\xD0\xCF\x11\xE0", "an Office document; save it as CSV or as plain text"},
    {"{\\rtf", "rich text; save it as plain text"},
    {"\x89HDF", "an HDF5 file, not text; a profile's name ends in .h5, and it is given to --profiles"},
});

/// Unseen characters, which web pages and joined files bring: no-break spaces, zero-width spaces and
/// byte-order marks. Each replacement is shorter.
constexpr auto plain_forms = std::to_array<Pair>(
    {{"\xC2\xA0", " "}, {"\xE2\x80\xAF", " "}, {"\xE2\x80\x8B", ""}, {"\xEF\xBB\xBF", ""}});

bool starts_as_utf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

std::string utf16_to_utf8(std::string bytes, std::string_view source) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* input = bytes.data();
  char* output = text.data();
  size_t input_left = bytes.size();
  size_t output_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  const bool opened = reinterpret_cast<intptr_t>(converter) != -1;
  if (opened) {
    iconv(converter, &input, &input_left, &output, &output_left);
    iconv_close(converter);
  }
  if (input_left != 0) {
    throw InputError("{} starts as UTF-16 text but cannot be decoded; save it as UTF-8", source);
  }
  text.resize(text.size() - output_left);
  return text;
}

/// The length of the piece that `rest` starts with, and what stands in its place.
std::pair<size_t, std::string_view> plain_form(std::string_view rest) {
  if (rest.front() == '\r') {
    // Text with \r\n that is written in Windows' text mode again gets \r\r\n.
    return {rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : 1, "\n"};
  }
  for (const auto& [unseen, plain] : plain_forms) {
    if (rest.starts_with(unseen)) {
      return {unseen.size(), plain};
    }
  }
  return {1, rest.substr(0, 1)};
}

}  // namespace

void check_starts_as_text(std::string_view first_bytes, std::string_view source) {
  for (const auto& [signature, kind] : other_kinds) {
    if (first_bytes.starts_with(signature)) {
      throw InputError("{} is {}", source, kind);
    }
  }
  const size_t nul = first_bytes.find('\0');
  if (nul == std::string_view::npos || starts_as_utf16(first_bytes)) {
    return;
  }
  const auto line = std::count(first_bytes.begin(), first_bytes.begin() + nul, '\n') + 1;
  if (line == 1) {
    throw InputError("{} is not a text file; it should be UTF-8, or UTF-16 with a byte-order mark", source);
  }
  throw InputError("{}, line {} has a NUL byte, as a crash leaves in a log; remove them with tr -d '\\0'",
                   source, line);
}

std::string decode_text(std::string bytes, std::string_view source) {
  if (starts_as_utf16(bytes)) {
    bytes = utf16_to_utf8(std::move(bytes), source);
  }
  check_starts_as_text(bytes, source);
  // In place, since a log may be a good part of the memory.
  size_t kept = 0;
  for (std::string_view rest = bytes; !rest.empty();) {
    if (rest.front() != '\r' && static_cast<unsigned char>(rest.front()) < 0x80) {
      bytes[kept++] = rest.front();
      rest.remove_prefix(1);
      continue;
    }
    const auto [length, plain] = plain_form(rest);
    if (!plain.empty()) {
      bytes[kept++] = plain.front();
    }
    rest.remove_prefix(length);
  }
  bytes.resize(kept);
  return bytes;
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

}  // namespace plumbline
