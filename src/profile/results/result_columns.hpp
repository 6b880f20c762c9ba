#pragma once

#include <algorithm>
#include <vector>

#include "core/cli/table.hpp"
#include "profile/records.hpp"

namespace plumbline::inline profile {

using Row = const Measurement&;
using Rows = std::vector<const Measurement*>;

/// Builds a table column by column, each with the function that fills it.
class TableBuilder {
 public:
  explicit TableBuilder(const Rows& rows) : rows_(rows) { table_.rows.resize(rows.size()); }

  template <typename Read>
  void add(Column column, const Read& read) {
    table_.columns.push_back(std::move(column));
    for (size_t index = 0; index < rows_.size(); ++index) {
      table_.rows[index].emplace_back(read(*rows_[index]));
    }
  }

  /// In text, the column appears only where it tells the rows apart.
  template <typename Read>
  void add_if_varied(Column column, const Read& read) {
    const auto like_first = [&](const Measurement* row) { return read(*row) == read(*rows_.front()); };
    if (std::all_of(rows_.begin(), rows_.end(), like_first)) {
      column.heading.clear();
    }
    add(std::move(column), read);
  }

  Table done() { return std::move(table_); }

 private:
  const Rows& rows_;
  Table table_;
};

/// The cell is empty unless the row is usable, so that a wrong result's time is never taken for a speed.
Cell if_usable(Row row, double figure);

void add_times(TableBuilder& table);
/// Adds the columns that say how the rows were measured, and their remarks.
void add_method(TableBuilder& table, const Run& run);

Table collective_table(const Run& run, const Rows& rows);
/// The rows that `collective_findings_text` shows in tables of its own, by their position in the run.
std::vector<bool> rows_in_findings(const Run& run);
/// Prints the sweep summary, the overlaps and the link matrices, for those that the run has.
std::string collective_findings_text(const Run& run);
Table kernel_table(const Run& run, const Rows& rows);

}  // namespace plumbline::inline profile
