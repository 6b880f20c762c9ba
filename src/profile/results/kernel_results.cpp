#include <map>
#include "core/lists.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "profile/keys.hpp"
#include "profile/results/result_columns.hpp"
#include "profile/results/roofline.hpp"

namespace plumbline::inline profile {
namespace {

/// Adds a column for each dimension, so that a spreadsheet can plot against it.
void add_dimensions(TableBuilder& table, const Rows& rows) {
  std::vector<std::string> names;
  for (const Measurement* row : rows) {
    for (const Dimension& dimension : parse_shape(row->key.shape)) {
      if (!contains(names, dimension.name)) {
        names.push_back(dimension.name);
      }
    }
  }
  for (const std::string& name : names) {
    table.add({name}, [&](Row row) {
      const std::vector<Dimension> shape = parse_shape(row.key.shape);
      const auto found = std::ranges::find(shape, name, &Dimension::name);
      return found == shape.end() ? Cell() : Cell(found->size);
    });
  }
}

void add_bounds(TableBuilder& table, const Run& run) {
  const Roofline roofline(run);
  const auto add = [&](Column column, const auto& read) {
    table.add(std::move(column), [&](Row row) {
      const std::optional<Bound> bound = roofline.bound_of(row);
      return bound ? Cell(read(*bound)) : Cell();
    });
  };
  add({"peak_share", "of peak", Unit::share}, [](const Bound& bound) { return bound.share; });
  add({"bound", "bound"},
      [](const Bound& bound) { return std::string(bound.is_compute ? "compute" : "memory"); });
  add({"peak_flops_per_second"}, [](const Bound& bound) {
    return bound.peak_flops_per_second > 0 ? bound.peak_flops_per_second : not_measured;
  });
  add({"peak_bytes_per_second"}, [](const Bound& bound) { return bound.peak_bytes_per_second; });
}

void add_metrics(TableBuilder& table, const Run& run) {
  std::map<std::pair<const Measurement*, std::string_view>, const MetricRecord*> metrics;
  for (const MetricRecord& metric : run.metrics) {
    if (metric.measurement >= 0) {
      metrics[{&run.measurements.at(metric.measurement), metric.name}] = &metric;
    }
  }
  const auto add = [&](Column column, std::string_view name, const auto& read) {
    table.add(std::move(column), [&](Row row) {
      const auto found = metrics.find({&row, name});
      return found == metrics.end() ? Cell() : Cell(read(*found->second));
    });
  };
  const auto value = [](const MetricRecord& metric) { return metric.value; };
  add({"layer_share", "of layer", Unit::share}, layer_share_metric, value);
  add({"rank_spread", "spread", Unit::share}, rank_spread_metric, value);
  add({"slowest_rank", "slowest"}, rank_spread_metric,
      [](const MetricRecord& metric) { return metric.rank; });
  add({"slowest_host", "on"}, rank_spread_metric,
      [&](const MetricRecord& metric) { return run.ranks.at(metric.rank).host; });
}

/// The layout of a GEMM outside a layer, where layouts may be being compared.
std::string layout_of(Row row) {
  return row.sweep_point.empty() && row.key.operation == "gemm" ? row.key.variant.substr(0, 2) : "";
}

/// Leaves out what most rows have in common, to keep a layer's table narrow.
std::string short_shape(Row row) {
  std::vector<Dimension> shape = parse_shape(row.key.shape);
  if (row.key.shape == row.sweep_point) {
    return "";
  }
  std::erase(shape, Dimension{"batch", 1});
  if (row.sweep_point.empty()) {
    return to_string(shape);
  }
  return join(transformed(shape, [](const Dimension& own) { return std::to_string(own.size); }), "x");
}

}  // namespace

Table kernel_table(const Run& run, const Rows& rows) {
  TableBuilder table(rows);
  table.add({"name", "name"}, [](Row row) { return row.name; });
  table.add_if_varied({"pass", "pass"}, [](Row row) { return row.pass; });
  table.add({"case"}, [](Row row) { return row.sweep_point; });
  table.add({"operation"}, [](Row row) { return row.key.operation; });
  table.add({"shape"}, [](Row row) { return row.key.shape; });
  table.add({"", "shape"}, short_shape);
  table.add_if_varied({"", "layout"}, layout_of);
  add_dimensions(table, rows);
  table.add({"variant"}, [](Row row) { return row.key.variant; });
  table.add({"data_type", "type"}, [](Row row) { return row.key.data_type; });
  table.add({"flops"}, [](Row row) { return row.flops; });
  table.add({"bytes"}, [](Row row) { return row.bytes; });
  add_times(table);
  table.add({"flops_per_second", "compute", Unit::flops_per_second},
            [](Row row) { return row.flops > 0 ? if_usable(row, row.flops_per_second()) : Cell(); });
  table.add({"bytes_per_second", "bandwidth", Unit::bytes_per_second},
            [](Row row) { return if_usable(row, row.bytes_per_second()); });
  add_bounds(table, run);
  add_metrics(table, run);
  table.add({"ranks"}, [](Row row) { return static_cast<int64_t>(row.ranks.size()); });
  table.add_if_varied({"threads", "threads"}, [](Row row) { return row.key.threads; });
  add_method(table, run);
  return table.done();
}

}  // namespace plumbline::inline profile
