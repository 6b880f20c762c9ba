#include "profile/results/result_columns.hpp"

#include "profile/keys.hpp"

namespace plumbline {
namespace {

std::string remark(const Measurement& row) {
  if (row.status != status::ok) {
    return row.status + ": " + row.detail;
  }
  return (row.oversubscribed ? "* " : "") + row.detail;
}

}  // namespace

Cell seconds_cell(Row row, double seconds) { return is_usable(row) ? Cell(seconds) : Cell(); }

Cell rate_cell(Row row, double amount) {
  return is_usable(row) ? Cell(amount / row.time.median_seconds) : Cell();
}

void add_times(TableBuilder& table) {
  table.add({"median_seconds", "median", Unit::seconds},
            [](Row row) { return seconds_cell(row, row.time.median_seconds); });
  table.add({"min_seconds", "min", Unit::seconds},
            [](Row row) { return seconds_cell(row, row.time.min_seconds); });
  table.add({"mean_seconds"}, [](Row row) { return seconds_cell(row, row.time.mean_seconds); });
  table.add({"p95_seconds"}, [](Row row) { return seconds_cell(row, row.time.p95_seconds); });
  table.add({"p99_seconds"}, [](Row row) { return seconds_cell(row, row.time.p99_seconds); });
}

void add_method(TableBuilder& table, const Run& run) {
  table.add({"samples", "samples"},
            [](Row row) { return row.time.samples > 0 ? Cell(row.time.samples) : Cell(); });
  table.add({"calls_per_sample"}, [](Row row) { return row.calls_per_sample; });
  table.add({"timing_mode"}, [](Row row) { return row.key.timing_mode; });
  table.add({"statistic"}, [](Row row) { return row.statistic; });
  table.add({"stop_reason"}, [](Row row) { return row.stop_reason; });
  table.add({"oversubscribed"}, [](Row row) { return row.oversubscribed; });
  table.add({"check"}, [](Row row) { return row.check; });
  table.add({"status"}, [](Row row) { return row.status; });
  table.add_if_varied({"device", "device"}, [](Row row) { return row.key.device; });
  table.add({"remark", "remark"}, remark);
  table.add({"run"}, [&](Row) { return run.id; });
}

}  // namespace plumbline
