#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace plumbline::inline core {

/// An empty cell, like a NaN, is a figure that was not measured.
using Cell = std::variant<std::monostate, bool, int64_t, double, std::string>;

/// How a number is shown as text. CSV and JSON always hold base units.
enum class Unit { none, count, bytes, seconds, bytes_per_second, flops_per_second, share };

struct Column {
  /// The name in CSV and JSON, ending in its unit. A column without one appears only in text.
  std::string key;
  /// The title in text. A column without one appears only in CSV and JSON.
  std::string heading;
  Unit unit = Unit::none;
};

/// Results as data: the printers know nothing of any benchmark.
struct Table {
  std::vector<Column> columns;
  std::vector<std::vector<Cell>> rows;
};

/// Aligned columns. Those with no value in any row are left out.
std::string to_text(const Table& table);

/// The rows of all tables under the union of their keys. Text that a spreadsheet would run as a formula
/// is prefixed with an apostrophe.
std::string to_csv(const std::vector<Table>& tables);

}  // namespace plumbline::inline core
