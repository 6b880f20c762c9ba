#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

/// One row of a table, by its columns' names. The readers throw InputError naming the file, line and
/// column.
class CsvRow {
 public:
  /// Empty cells are left out.
  using Cells = std::map<std::string, std::string>;

  /// `decimal_mark` is the table's: a point, a comma, or 0 where it has both.
  CsvRow(std::string place, Cells cells, char decimal_mark)
      : place_(std::move(place)), cells_(std::move(cells)), decimal_mark_(decimal_mark) {}

  const std::string& place() const { return place_; }
  const Cells& cells() const { return cells_; }
  bool has(const std::string& column) const { return cells_.contains(column); }
  const std::string& text(const std::string& column) const;
  double number(const std::string& column, double least = 0) const;
  int64_t integer(const std::string& column, int64_t least) const;

 private:
  double read_number(const std::string& column, double least, bool is_count) const;

  std::string place_;
  Cells cells_;
  char decimal_mark_;
};

/// The rows below the header that has `required_column` among its columns; nothing if there is no such
/// header. docs/input-files.md gives the forms and the limits. Throws InputError.
std::optional<std::vector<CsvRow>> csv_rows(std::string_view text, const std::string& file,
                                            const std::string& required_column);

}  // namespace plumbline::inline formats
