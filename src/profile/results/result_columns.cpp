#include "profile/results/result_columns.hpp"

#include "profile/keys.hpp"

namespace plumbline::inline profile {
namespace {

std::string remark(const Measurement& row) {
  if (row.status != status::ok) {
    return row.status + ": " + row.detail;
  }
  return (row.oversubscribed ? "* " : "") + row.detail;
}

}  // namespace

Cell if_usable(Row row, double figure) { return is_usable(row) ? Cell(figure) : Cell(); }

void add_times(TableBuilder& table) {
  const auto add = [&](Column column, double TimeSummary::* seconds) {
    table.add(std::move(column), [&](Row row) { return if_usable(row, row.time.*seconds); });
  };
  add({"median_seconds", "median", Unit::seconds}, &TimeSummary::median_seconds);
  add({"min_seconds", "min", Unit::seconds}, &TimeSummary::min_seconds);
  add({"mean_seconds"}, &TimeSummary::mean_seconds);
  add({"p95_seconds"}, &TimeSummary::p95_seconds);
  add({"p99_seconds"}, &TimeSummary::p99_seconds);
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

}  // namespace plumbline::inline profile
