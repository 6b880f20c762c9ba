#include "formats/cell_numbers.hpp"

#include <algorithm>
#include <string>

#include "core/text.hpp"

namespace plumbline::inline formats {
namespace {

/// Whether it is 1 to 3 digits, and then groups of three that each follow the same mark.
bool is_grouped(std::string_view text) {
  const size_t first = text.find_first_not_of(decimal_digits);
  if (first == 0 || first > 3 || text.front() == '0' || (text.size() - first) % 4 != 0) {
    return false;
  }
  for (size_t at = first; at < text.size(); at += 4) {
    if (text[at] != text[first] || text.substr(at + 1, 3).find_first_not_of(decimal_digits) != npos) {
      return false;
    }
  }
  return std::string_view(".,' ").find(text[first]) != npos;
}

}  // namespace

std::optional<CellNumber> to_cell_number(std::string_view cell) {
  std::string plain;
  for (const std::string_view sign : {"+", "-", "−"}) {
    if (cell.starts_with(sign)) {
      cell.remove_prefix(sign.size());
      plain = sign == "+" ? "" : "-";
      break;
    }
  }
  CellNumber number;
  std::string_view whole = cell;
  if (const size_t last = cell.find_last_of(".,"); last != npos && cell.find(cell[last]) == last) {
    number = {.decimal_mark = cell[last],
              .is_ambiguous = last < 4 && cell.size() == last + 4 && is_grouped(cell)};
    whole = cell.substr(0, last);
  }
  if (is_grouped(whole)) {
    std::ranges::copy_if(whole, std::back_inserter(plain),
                         [](char letter) { return decimal_digits.find(letter) != npos; });
  } else {
    plain += whole;
  }
  if (number.decimal_mark != 0) {
    plain.append(".").append(cell.substr(whole.size() + 1));
  }
  const auto value = cell.starts_with('-') ? std::nullopt : to_number(plain);
  number.value = value.value_or(0);
  return value ? std::optional(number) : std::nullopt;
}

}  // namespace plumbline::inline formats
