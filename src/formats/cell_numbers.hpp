#pragma once

#include <optional>
#include <string_view>

namespace plumbline::inline formats {

/// Far beyond any time or size, and small enough that no sum overflows.
constexpr double largest_figure = 1e15;

/// A number as a spreadsheet shows it in some country: 1234.5, 1,234.5, 1.234,5 or 1 234,5.
struct CellNumber {
  /// In an ambiguous cell, the mark is taken as the decimal mark.
  double value = 0;
  /// A point or a comma; 0 if the cell has no decimals.
  char decimal_mark = 0;
  /// True for a cell such as 1,024, whose only mark could also be a thousands separator.
  bool is_ambiguous = false;
};

std::optional<CellNumber> to_cell_number(std::string_view cell);

}  // namespace plumbline::inline formats
