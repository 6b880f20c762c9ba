#include <algorithm>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "formats/logs/logs.hpp"

namespace plumbline::inline formats {
namespace {

using Kind = CollectiveKind;

constexpr std::string_view row_mark = "COMMS-RES";

/// What the lines before a table say about it.
struct ParamSettings {
  std::optional<int64_t> world_ranks;
  int64_t node_ranks = 0;
  std::string backend;
  std::string mode = "comms";
  bool queued = false;
  std::optional<bool> on_gpus;
  std::string collective;
  std::vector<int64_t> sources;
  std::vector<int64_t> destinations;
  /// Only commsbench prints these two.
  std::string data_type;
  std::optional<std::string> variant;
};

struct ParamRow {
  int64_t line = 0;
  std::vector<std::string> cells;
};

struct ParamTable {
  ParamSettings settings;
  /// This is "COMMS-RES" in 2022, and later "COMMS-RES-all_gather-float32", perhaps with a tag.
  std::string label;
  std::vector<ParamRow> rows;

  std::string label_part(size_t index) const {
    const std::vector<std::string> parts = split(label.substr(row_mark.size()), '-');
    return index < parts.size() ? parts[index] : "";
  }
};

std::vector<int64_t> rank_list(const LogLine& line, const std::string& name) {
  return transformed(split(line.after(name + "=[", "]"), ','), [](const std::string& word) {
    return to_integer(join(split(word, ' '), "")).value_or(0);
  });
}

/// Whether the line starts another table.
bool read_settings(const LogLine& line, ParamSettings& settings) {
  const auto count = [&](const char* name) {
    const int64_t value = to_integer(line.after(name, " ,}")).value_or(0);
    return value > 0 && value <= (1 << 20) ? std::optional(value) : std::nullopt;
  };
  if (line.contains("'world_size':")) {
    settings.world_ranks = count("'world_size':");
    settings.node_ranks = count("'local_size':").value_or(0);
    return true;
  }
  if (line.contains("nw-stack:") || (line.contains("backend:") && line.contains("args.z:"))) {
    settings.backend = line.after("backend:");
    settings.mode = line.contains(" mode:") ? line.after(" mode:") : "comms";
    settings.queued = line.after("args.z:") == "0";
    settings.on_gpus.reset();
  } else if (line.contains("local_rank:") && line.contains("device:")) {
    settings.on_gpus = line.after("device:") != "cpu";
  } else if (line.contains("collective=") && line.contains("src_ranks=")) {
    settings.collective = line.after("collective=");
    settings.sources = rank_list(line, "src_ranks");
    settings.destinations = rank_list(line, "dst_ranks");
    settings.data_type = line.after("data_type=");
    settings.variant =
        line.contains("variant=[") ? std::optional(line.after("variant=[", "]")) : std::nullopt;
    return true;
  }
  return false;
}

std::vector<ParamTable> find_tables(const std::vector<LogLine>& lines) {
  std::vector<ParamTable> tables;
  ParamSettings settings;
  bool starts_table = true;
  for (const LogLine& line : lines) {
    const auto label =
        std::ranges::find_if(line.words, [](const std::string& word) { return word.starts_with(row_mark); });
    if (label == line.words.end()) {
      starts_table = read_settings(line, settings) || starts_table;
    } else if (line.contains("(B)")) {
      starts_table = true;
    } else {
      if (std::exchange(starts_table, false) || tables.back().label != *label) {
        tables.push_back({settings, *label});
      }
      tables.back().rows.push_back({line.number, {label + 1, line.words.end()}});
    }
  }
  return tables;
}

bool has_decimals(const std::string& cell) { return cell.find('.') != std::string::npos; }

/// A collective's row has a count after its size, and a pair's has two. pt2pt's goes on with a time.
size_t leading_counts(const ParamTable& table) {
  const std::vector<std::string>& cells = table.rows.front().cells;
  return static_cast<size_t>(std::ranges::find_if(cells, has_decimals) - cells.begin());
}

std::vector<Kind> possible_kinds(const ParamTable& table) {
  if (leading_counts(table) == 1) {
    return {Kind::pt2pt};
  }
  for (const std::string& name : {table.label_part(0), table.settings.collective}) {
    if (const auto kind = find_collective_spelling(name)) {
      return {*kind};
    }
  }
  return {Kind::all_reduce,  Kind::all_gather, Kind::reduce_scatter, Kind::all_to_all,
          Kind::all_to_allv, Kind::reduce,     Kind::broadcast};
}

std::string unusable_because(const ParamTable& table) {
  const std::string name = table.label_part(0).empty() ? table.settings.collective : table.label_part(0);
  if (table.settings.mode != "comms" || leading_counts(table) > 2) {
    return "its times cover a second collective or computation as well";
  }
  if (!name.empty() && !find_collective_spelling(name)) {
    return fmt::format("'{}' is not a collective that a profile holds", name);
  }
  if (table.settings.world_ranks == 1) {
    return "one rank ran alone, so no network was measured";
  }
  return name == "incast" && table.settings.sources.empty()
             ? "the log does not list the senders, so a message's size is unknown"
             : "";
}

/// The number of ranks that took part.
std::optional<int64_t> logged_ranks(const ParamSettings& settings, Kind kind) {
  const std::vector<int64_t>& others = kind == Kind::incast ? settings.sources : settings.destinations;
  if ((kind == Kind::incast || kind == Kind::multicast) && !others.empty()) {
    return std::ssize(others) + 1;
  }
  return kind == Kind::pt2pt ? 2 : settings.world_ranks;
}

std::optional<int64_t> logged_nodes(const ParamSettings& settings, int64_t ranks) {
  if (!settings.world_ranks || settings.node_ranks == 0 || *settings.world_ranks % settings.node_ranks != 0) {
    return std::nullopt;
  }
  const int64_t nodes = *settings.world_ranks / settings.node_ranks;
  if (ranks == settings.world_ranks || nodes == 1) {
    return nodes;
  }
  // Which ranks share a node is the launcher's choice.
  return settings.node_ranks == 1 ? std::optional(ranks) : std::nullopt;
}

/// Columns: size, ping (p50, p75, p95), ping-pong (likewise), then one-way and two-way GB/s of a pair.
void add_pt2pt(const std::vector<Printed>& figures, LoggedTime time, Run& run) {
  time.seconds = figures[4].value * 1e-6 / 2;
  time.queued = false;
  add_collective(time, run);
  time.queued = true;
  time.statistic = "mean_over_ranks";
  for (const bool two_way : {false, true}) {
    const Printed& rate = figures[two_way ? 8 : 7];
    time.two_way = two_way;
    time.seconds = static_cast<double>(time.size_bytes) / (rate.value * 1e9);
    // With fewer than two digits, a bandwidth says little about the time.
    if (rate.relative_error() <= 0.05) {
      add_collective(time, run);
    }
  }
}

/// Columns: size, count, p50, p75, p95, min, max, algbw, busbw. Returns why the row is left out, or nothing.
std::string add_row(const ParamRow& row, const ParamTable& table, LoggedTime time, LogRun& log) {
  std::vector<Printed> figures;
  for (size_t column = 0; column < row.cells.size() && to_printed(row.cells[column]); ++column) {
    figures.push_back(*to_printed(row.cells[column]));
  }
  constexpr size_t needed_columns = 9;
  const bool is_pt2pt = time.kind == Kind::pt2pt;
  if (figures.size() < needed_columns || !to_integer(row.cells[0]) || !has_decimals(row.cells[2]) ||
      figures[is_pt2pt ? 4 : 2].value == 0) {
    return damaged_row;
  }
  log.identity += join(row.cells, " ");
  time.size_bytes = *to_integer(row.cells[0]);
  if (is_pt2pt) {
    add_pt2pt(figures, time, log.run);
    return "";
  }
  const double factor = bus_factor(time.kind, time.group.ranks);
  const bool is_flat = (table.label + table.settings.collective).find("_base") != std::string::npos;
  if (!is_flat && !figures[8].agrees_with({figures[7].value * factor, figures[7].error * factor})) {
    return fmt::format("its busbw is not that of {} on {} ranks, as with --multi-comms or --bitwidth",
                       to_string(time.kind), time.group.ranks);
  }
  time.seconds = figures[2].value * 1e-6;
  add_collective(time, log.run);
  add_rank_extremes(figures[5].value * 1e-6, figures[6].value * 1e-6, log.run);
  return "";
}

LogRun read_table(const ParamTable& table, const std::string& file, Blanks& blanks) {
  LogRun log{
      .tool = "PARAM", .line = table.rows.front().line, .identity = table.label + table.settings.collective};
  if (std::string reason = unusable_because(table); !reason.empty()) {
    log.left_out.push_back({0, std::move(reason)});
    return log;
  }
  const ParamSettings& settings = table.settings;
  const std::string where = place_in(file, log.line);
  const Kind kind = blanks.collective(possible_kinds(table), where);
  const int64_t ranks = blanks.ranks(logged_ranks(settings, kind), where);
  const GroupPlacement group{ranks, blanks.nodes(logged_nodes(settings, ranks), ranks, where)};
  const bool on_gpus = settings.on_gpus.value_or(settings.backend != "gloo");
  const bool in_place = kind == Kind::all_reduce || kind == Kind::reduce || kind == Kind::broadcast;
  const bool in_pairs = kind == Kind::pt2pt && settings.sources.size() > 1;
  const bool is_usual_library = settings.backend == (on_gpus ? "nccl" : "mpi");
  const std::vector<std::string> usual_variant{
      in_place ? "in_place" : "", in_pairs ? fmt::format("pairs={}", settings.sources.size()) : "",
      is_usual_library ? "" : settings.backend};
  const LoggedTime time{
      .kind = kind,
      .group = group,
      .data_type = stored_type_name(settings.data_type.empty() ? table.label_part(1) : settings.data_type),
      .variant = settings.variant ? std::vector{*settings.variant} : usual_variant,
      .queued = settings.queued,
      .statistic = "median_over_ranks"};
  log.run.ranks = unnamed_ranks(group, on_gpus);
  log.run.notes =
      kind == Kind::pt2pt
          ? "An isolated time is half of the ping-pong's p50. A queued time is one message's "
            "share of a window, from the printed bandwidth. Two-way bandwidth adds the two directions."
          : fmt::format("A time is the median over ranks of each rank's mean over {} calls.",
                        settings.queued ? "queued" : "isolated");
  for (const ParamRow& row : table.rows) {
    if (std::string reason = add_row(row, table, time, log); !reason.empty()) {
      log.left_out.push_back({row.line, std::move(reason)});
    }
  }
  return log;
}

}  // namespace

std::vector<LogRun> read_param(const std::vector<LogLine>& lines, const std::string& file, Blanks& blanks) {
  return transformed(find_tables(lines), [&](const auto& table) { return read_table(table, file, blanks); });
}

}  // namespace plumbline::inline formats
