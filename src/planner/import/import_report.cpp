#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/json/json.hpp"
#include "formats/layer_profiles.hpp"
#include "planner/import/import.hpp"
#include "planner/show.hpp"
#include "profile/keys.hpp"
#include "profile/results/results.hpp"

namespace plumbline::inline planner {
namespace {

std::vector<Cell> summary_row(const Run& run) {
  double busbw = 0;
  double flops_per_second = 0;
  int64_t largest_bytes = 0;
  int64_t wrong_rows = 0;
  for (const Measurement& row : run.measurements) {
    if (!is_usable(row)) {
      ++wrong_rows;
      continue;
    }
    // As in commsbench's summary, the plateau is at the largest size.
    if (row.bytes >= largest_bytes) {
      busbw = std::max(row.bytes == largest_bytes ? busbw : 0,
                       static_cast<double>(row.bytes) * row.bus_factor / row.time.median_seconds);
      largest_bytes = row.bytes;
    }
    flops_per_second = std::max(flops_per_second, static_cast<double>(row.flops) / row.time.median_seconds);
  }
  const Measurement& first = run.measurements.front();
  const auto known = [](auto value) { return value > 0 ? Cell(value) : Cell(); };
  const std::string name = is_layer_run(run) ? first.key.variant + " layers" : "transformer";
  return {run.id,
          first.family == family::collective || first.sweep_point.empty() ? first.name : name,
          first.key.device.empty() ? "unknown" : first.key.device,
          known(first.key.group.ranks),
          known(first.key.group.nodes),
          std::ssize(run.measurements),
          known(wrong_rows),
          known(busbw),
          known(flops_per_second),
          run.source};
}

}  // namespace

Report to_report(const ImportResult& result) {
  Table summary{.columns = {{"id", "run"},
                            {"name", "what"},
                            {"device", "device"},
                            {"ranks", "ranks"},
                            {"nodes", "nodes"},
                            {"rows", "rows"},
                            {"wrong_rows", "wrong data"},
                            {"busbw_bytes_per_second", "plateau busbw", Unit::bytes_per_second},
                            {"flops_per_second", "peak compute", Unit::flops_per_second},
                            {"source", "from"}}};
  std::vector<Table> tables;
  for (const Run& run : result.runs) {
    summary.rows.push_back(summary_row(run));
    std::ranges::move(result_tables(run), std::back_inserter(tables));
  }
  return {to_text(summary),
          json_text({{"runs", runs_json(result.runs)},
                     {"left_out", result.left_out},
                     {"warnings", result.warnings},
                     {"results", json_rows(tables)}}),
          to_csv(tables)};
}

}  // namespace plumbline::inline planner
