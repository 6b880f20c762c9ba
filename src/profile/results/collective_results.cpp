#include <fmt/core.h>

#include <cmath>
#include <map>
#include <set>

#include "core/ranges.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"
#include "profile/results/result_columns.hpp"
#include "profile/results/results.hpp"

namespace plumbline::inline profile {
namespace {

/// Returns null for position -1.
const Measurement* row_at(const Run& run, int64_t position) {
  return position >= 0 && position < std::ssize(run.measurements) ? &run.measurements[position] : nullptr;
}

std::string host_of(const Run& run, int64_t rank) {
  return rank >= 0 && rank < std::ssize(run.ranks) ? run.ranks[rank].host : "";
}

void add_identity(TableBuilder& table) {
  table.add({"name", "collective"}, [](Row row) { return row.name; });
  table.add({"variant", "variant"}, [](Row row) { return row.key.variant; });
  table.add({"ranks", "ranks"}, [](Row row) { return row.key.group.ranks; });
  table.add({"nodes", "nodes"}, [](Row row) { return row.key.group.nodes; });
}

/// Adds p95 and p99 to the text table, if there are enough samples for one to lie beyond them.
void add_tails(TableBuilder& table) {
  table.add({"", "p95", Unit::seconds},
            [](Row row) { return row.time.samples >= 20 ? if_usable(row, row.time.p95_seconds) : Cell(); });
  table.add({"", "p99", Unit::seconds},
            [](Row row) { return row.time.samples >= 100 ? if_usable(row, row.time.p99_seconds) : Cell(); });
}

void add_rank_means(TableBuilder& table, const Run& run) {
  for (const MetricColumn& column : rank_mean_metrics) {
    std::map<const Measurement*, double> seconds;
    for (const MetricRecord& metric : run.metrics) {
      if (metric.name == column.name) {
        seconds[row_at(run, metric.measurement)] = metric.value;
      }
    }
    if (!seconds.empty()) {
      table.add({column.name, column.heading, Unit::seconds},
                [&](Row row) { return seconds.contains(&row) ? Cell(seconds.at(&row)) : Cell(); });
    }
  }
}

/// A sweep is the usable rows that differ only in size. It is sorted by size and keyed by its first row.
struct Sweeps {
  Rows firsts;
  std::map<const Measurement*, Rows> rows;
};

Sweeps sweeps_of(const Run& run) {
  const std::vector<bool> is_elsewhere = rows_in_findings(run);
  std::map<MeasurementKey, const Measurement*> first_of;
  Sweeps sweeps;
  for (size_t position = 0; position < run.measurements.size(); ++position) {
    Row row = run.measurements[position];
    if (row.key.shape.starts_with("bytes=") && row.key.group.ranks > 0 && is_usable(row) &&
        !is_elsewhere[position]) {
      MeasurementKey key = row.key;
      key.shape.clear();
      const auto [entry, is_new] = first_of.try_emplace(key, &row);
      if (is_new) {
        sweeps.firsts.push_back(&row);
      }
      sweeps.rows[entry->second].push_back(&row);
    }
  }
  for (auto& [first, rows] : sweeps.rows) {
    std::ranges::stable_sort(rows, {}, &Measurement::bytes);
  }
  std::erase_if(sweeps.firsts, [&](const Measurement* first) { return sweeps.rows.at(first).size() < 2; });
  return sweeps;
}

/// Takes the largest size, since a smaller one can beat the link by fitting in a cache or a buffer.
Row plateau_of(const Rows& sweep) { return *sweep.back(); }

Row half_plateau_of(const Rows& sweep) {
  const double half = plateau_of(sweep).bus_bytes_per_second() / 2;
  return **std::ranges::find_if(sweep,
                                [&](const auto* row) { return !(row->bus_bytes_per_second() < half); });
}

/// Whether the last doubling of the size left the bandwidth as it was.
bool levels_off(const Rows& sweep) {
  constexpr double level_share = 0.1;
  Row last = plateau_of(sweep);
  const auto earlier = std::find_if(sweep.rbegin(), sweep.rend(),
                                    [&](const auto* row) { return 2 * row->bytes <= last.bytes; });
  return earlier != sweep.rend() &&
         std::abs((*earlier)->bus_bytes_per_second() / last.bus_bytes_per_second() - 1) <= level_share;
}

/// The sizes that are slower than some larger size, by more than run-to-run noise.
std::vector<int64_t> slow_sizes_of(const Rows& sweep) {
  constexpr double noise_ratio = 1.1;
  std::vector<int64_t> sizes;
  for (auto row = sweep.begin(); row != sweep.end(); ++row) {
    if (std::any_of(row, sweep.end(), [&](const Measurement* larger) {
          return larger->bytes > (*row)->bytes &&
                 (*row)->time.median_seconds > noise_ratio * larger->time.median_seconds;
        })) {
      sizes.push_back((*row)->bytes);
    }
  }
  return sizes;
}

/// The standard error of the median. Outliers inflate the standard deviation but hardly move a median, so the
/// spread is capped by the median's distance from the minimum.
double standard_error(const TimeSummary& time) {
  constexpr double median_efficiency = 1.2533;
  const double spread = std::fmin(time.deviation_seconds, time.median_seconds - time.min_seconds);
  return time.samples > 1 ? median_efficiency * spread / std::sqrt(static_cast<double>(time.samples))
                          : not_measured;
}

/// A cell is the slowest link from the row's host to the column's, or between ranks with `by_rank`.
Table matrix_table(const Run& run, const std::vector<LinkRecord>& links, bool by_rank) {
  const auto end_of = [&](int64_t rank) {
    return by_rank ? fmt::format("rank {}", rank) : printable(host_of(run, rank));
  };
  std::set<int64_t> ranks;
  for (const LinkRecord& link : links) {
    ranks.insert({link.source_rank, link.destination_rank});
  }
  Table table{{{"from", "from \\ to"}}};
  std::map<std::string, size_t> positions;
  for (const int64_t rank : ranks) {
    if (positions.try_emplace(end_of(rank), positions.size()).second) {
      table.columns.push_back({end_of(rank), end_of(rank), Unit::bytes_per_second});
      table.rows.push_back({end_of(rank)});
    }
  }
  for (std::vector<Cell>& row : table.rows) {
    row.resize(table.columns.size());
  }
  for (const LinkRecord& link : links) {
    Cell& cell =
        table.rows[positions.at(end_of(link.source_rank))][1 + positions.at(end_of(link.destination_rank))];
    Row row = *row_at(run, link.measurement);
    if (!is_usable(row)) {
      cell = row.status;
    } else if (!std::holds_alternative<std::string>(cell)) {
      const double* slowest = std::get_if<double>(&cell);
      cell = std::fmin(slowest != nullptr ? *slowest : not_measured, row.bytes_per_second());
    }
  }
  return table;
}

std::string matrices_text(const Run& run) {
  std::map<std::pair<int64_t, std::string>, std::vector<LinkRecord>> matrices;
  for (const LinkRecord& link : run.links) {
    if (const Measurement* row = row_at(run, link.measurement)) {
      matrices[{row->bytes, row->key.data_type}].push_back(link);
    }
  }
  std::string text;
  for (const auto& [message, links] : matrices) {
    const bool is_marked = std::ranges::any_of(
        links, [&](const LinkRecord& link) { return row_at(run, link.measurement)->oversubscribed; });
    const Table hosts = matrix_table(run, links, false);
    text += fmt::format("\nOne-way bandwidth at {} (the slowest pair of ranks between each two hosts){}\n{}",
                        format_bytes(message.first), is_marked ? " *" : "", to_text(hosts));
    if (hosts.rows.size() == 1) {
      text += "\n" + to_text(matrix_table(run, links, true));
    }
  }
  return text;
}

}  // namespace

Table collective_table(const Run& run, const Rows& rows) {
  TableBuilder table(rows);
  add_identity(table);
  table.add({"size_bytes", "size", Unit::bytes}, [](Row row) { return row.bytes; });
  table.add({"data_type", "type"}, [](Row row) { return row.key.data_type; });
  add_times(table);
  add_tails(table);
  add_rank_means(table, run);
  table.add({"algbw_bytes_per_second", "algbw", Unit::bytes_per_second},
            [](Row row) { return if_usable(row, row.bytes_per_second()); });
  table.add({"busbw_bytes_per_second", "busbw", Unit::bytes_per_second},
            [](Row row) { return if_usable(row, row.bus_bytes_per_second()); });
  if (std::ranges::any_of(rows, [](const Measurement* row) { return row->flops > 0; })) {
    table.add({"flops_per_second", "compute", Unit::flops_per_second},
              [](Row row) { return row.flops > 0 ? if_usable(row, row.flops_per_second()) : Cell(); });
  }
  add_method(table, run);
  Table done = table.done();
  // Queued times must not be read as isolated ones.
  const bool is_isolated = std::ranges::all_of(
      rows, [](const Measurement* row) { return row->key.timing_mode == isolated_timing; });
  std::ranges::find(done.columns, "median_seconds", &Column::key)->heading = "p50";
  std::ranges::find(done.columns, "timing_mode", &Column::key)->heading = is_isolated ? "" : "timing";
  return done;
}

Table sweep_summary_table(const Run& run) {
  const Sweeps sweeps = sweeps_of(run);
  const auto sweep = [&](Row first) -> const Rows& { return sweeps.rows.at(&first); };
  // One rank has no bus, and so no bandwidth.
  const auto with_bus = [](Row first, auto value) { return first.bus_factor > 0 ? Cell(value) : Cell(); };
  TableBuilder table(sweeps.firsts);
  add_identity(table);
  table.add({"data_type", "type"}, [](Row first) { return first.key.data_type; });
  table.add({"latency_seconds", "latency", Unit::seconds},
            [&](Row first) { return sweep(first).front()->time.median_seconds; });
  table.add({"latency_size_bytes", "at", Unit::bytes},
            [&](Row first) { return sweep(first).front()->bytes; });
  table.add({"peak_busbw_bytes_per_second", "plateau busbw", Unit::bytes_per_second},
            [&](Row first) { return with_bus(first, plateau_of(sweep(first)).bus_bytes_per_second()); });
  table.add({"peak_size_bytes", "at", Unit::bytes},
            [&](Row first) { return with_bus(first, plateau_of(sweep(first)).bytes); });
  table.add({"plateau_reached", "reached"},
            [&](Row first) { return with_bus(first, levels_off(sweep(first))); });
  table.add({"half_peak_size_bytes", "50% of plateau at", Unit::bytes},
            [&](Row first) { return with_bus(first, half_plateau_of(sweep(first)).bytes); });
  table.add({"slow_sizes_bytes"}, [&](Row first) {
    return join(transformed(slow_sizes_of(sweep(first)), [](int64_t size) { return std::to_string(size); }),
                ", ");
  });
  table.add({"slow_sizes", "slower than a larger size"}, [&](Row first) {
    const std::string sizes = join(transformed(slow_sizes_of(sweep(first)), format_bytes), ", ");
    return sizes.empty() ? "none" : sizes;
  });
  return table.done();
}

Table link_table(const Run& run) {
  Table table{{{"source_rank"},
               {"destination_rank"},
               {"source_host"},
               {"destination_host"},
               {"round"},
               {"size_bytes"},
               {"median_seconds"},
               {"bytes_per_second"}}};
  for (const LinkRecord& link : run.links) {
    if (const Measurement* row = row_at(run, link.measurement)) {
      table.rows.push_back({link.source_rank, link.destination_rank, host_of(run, link.source_rank),
                            host_of(run, link.destination_rank), link.round, row->bytes,
                            if_usable(*row, row->time.median_seconds),
                            if_usable(*row, row->bytes_per_second())});
    }
  }
  return table;
}

OverlapFigures overlap_figures(const Run& run, const OverlapRecord& overlap) {
  const std::array rows{row_at(run, overlap.communication_measurement),
                        row_at(run, overlap.compute_measurement), row_at(run, overlap.together_measurement)};
  if (!std::ranges::all_of(rows, [](const Measurement* row) { return row != nullptr && is_usable(*row); })) {
    return {};
  }
  const double communication = rows[0]->time.median_seconds;
  const double compute = rows[1]->time.median_seconds;
  const double shorter = std::min(communication, compute);
  const double error =
      std::hypot(standard_error(rows[0]->time), standard_error(rows[1]->time), standard_error(rows[2]->time));
  return {std::clamp((communication + compute - rows[2]->time.median_seconds) / shorter, 0.0, 1.0),
          std::min(2 * error / shorter, 1.0), overlap.communication_together_seconds / communication,
          overlap.compute_together_seconds / compute};
}

Table overlap_table(const Run& run) {
  Rows rows;
  std::map<const Measurement*, const OverlapRecord*> overlaps;
  for (const OverlapRecord& overlap : run.overlaps) {
    if (!std::isnan(overlap_figures(run, overlap).hidden_share)) {
      rows.push_back(row_at(run, overlap.together_measurement));
      overlaps[rows.back()] = &overlap;
    }
  }
  const auto figures = [&](Row row) { return overlap_figures(run, *overlaps.at(&row)); };
  const auto communication = [&](Row row) {
    return row_at(run, overlaps.at(&row)->communication_measurement);
  };
  TableBuilder table(rows);
  table.add({"name", "both"}, [](Row row) { return row.name; });
  table.add({"variant", "variant"}, [&](Row row) { return communication(row)->key.variant; });
  table.add({"size_bytes", "size", Unit::bytes}, [](Row row) { return row.bytes; });
  table.add_if_varied({"data_type", "type"}, [](Row row) { return row.key.data_type; });
  table.add({"communication_seconds", "comms", Unit::seconds},
            [&](Row row) { return communication(row)->time.median_seconds; });
  table.add({"compute_seconds", "compute", Unit::seconds}, [&](Row row) {
    return row_at(run, overlaps.at(&row)->compute_measurement)->time.median_seconds;
  });
  table.add({"together_seconds", "together", Unit::seconds}, [](Row row) { return row.time.median_seconds; });
  table.add({"hidden_share", "hidden", Unit::share}, [&](Row row) { return figures(row).hidden_share; });
  table.add({"hidden_share_error", "+/-", Unit::share},
            [&](Row row) { return figures(row).hidden_share_error; });
  table.add({"communication_slowdown_ratio", "comms slowdown"},
            [&](Row row) { return figures(row).communication_slowdown; });
  table.add({"compute_slowdown_ratio", "compute slowdown"},
            [&](Row row) { return figures(row).compute_slowdown; });
  table.add({"progress_polls", "polls"}, [&](Row row) { return overlaps.at(&row)->progress_polls; });
  table.add({"remark", "remark"}, [](Row row) { return (row.oversubscribed ? "* " : "") + row.detail; });
  return table.done();
}

std::vector<bool> rows_in_findings(const Run& run) {
  std::vector<bool> is_found(run.measurements.size());
  const auto mark = [&](int64_t position) {
    if (const Measurement* row = row_at(run, position)) {
      is_found[position] = is_usable(*row);
    }
  };
  for (const LinkRecord& link : run.links) {
    mark(link.measurement);
  }
  for (const OverlapRecord& overlap : run.overlaps) {
    if (!std::isnan(overlap_figures(run, overlap).hidden_share)) {
      mark(overlap.communication_measurement);
      mark(overlap.compute_measurement);
      mark(overlap.together_measurement);
    }
  }
  for (int64_t position = 0; !run.overlaps.empty() && position < std::ssize(run.measurements); ++position) {
    if (run.measurements[position].name.ends_with("_overlapped")) {
      mark(position);
    }
  }
  return is_found;
}

std::string collective_findings_text(const Run& run) {
  const auto section = [](std::string_view title, const Table& table) {
    return table.rows.empty() ? "" : fmt::format("\n{}\n{}", title, to_text(table));
  };
  // Other programs measure only the few sizes that a model needs, which do not form a sweep.
  const bool is_swept = run.program == "commsbench" || run.origin == "imported";
  return (is_swept ? section("Summary", sweep_summary_table(run)) : "") +
         section("Overlap: communication alone, compute alone, both together, and each side's slowdown",
                 overlap_table(run)) +
         matrices_text(run);
}

}  // namespace plumbline::inline profile
