#include <algorithm>
#include <cctype>
#include <span>

#include "core/counts.hpp"
#include "core/text.hpp"
#include "formats/logs/logs.hpp"

namespace plumbline::inline formats {
namespace {

using Kind = CollectiveKind;
using Lines = std::span<const LogLine>;

struct OsuTest {
  /// The title between the library and "Test", in lower case.
  std::string_view title;
  Kind kind;
  /// Whether OSU's size is one rank's or one peer's share of the buffer.
  bool prints_share = false;
  bool prints_bandwidth = false;
  bool two_way = false;
};

constexpr OsuTest osu_tests[]{
    {"allreduce latency", Kind::all_reduce},
    {"reduce latency", Kind::reduce},
    {"broadcast latency", Kind::broadcast},
    {"reduce_scatter latency", Kind::reduce_scatter},
    {"reduce_scatter_block latency", Kind::reduce_scatter},
    {"barrier latency", Kind::barrier},
    {"allgather latency", Kind::all_gather, true},
    {"allgatherv latency", Kind::all_gather, true},
    {"all-to-all personalized exchange latency", Kind::all_to_all, true},
    {"all-to-allv personalized exchange latency", Kind::all_to_allv, true},
    {"gather latency", Kind::gather, true},
    {"gatherv latency", Kind::gather, true},
    {"scatter latency", Kind::scatter, true},
    {"scatterv latency", Kind::scatter, true},
    {"latency", Kind::pt2pt},
    {"bandwidth", Kind::pt2pt, false, true},
    {"bi-directional bandwidth", Kind::pt2pt, false, true, true},
    {"multiple bandwidth / message rate", Kind::pt2pt, false, true},
};

bool is_title(const LogLine& line) { return line.position("OSU") && line.position("Test"); }

/// nccl-tests' rows also start with numbers.
bool ends_table(const LogLine& line) { return is_title(line) || line.position("busbw"); }

/// What the lines so far say about the rows that follow.
struct OsuSettings {
  bool on_gpus = false;
  bool uses_mpi = true;
  int64_t pairs = 1;
  std::string data_type;
  /// The number of words that a launcher put before the first column. It is absent before the heading.
  std::optional<size_t> prefix_words;
  bool has_extremes = false;
  bool is_checked = false;
};

bool is_heading(const LogLine& line) { return line.contains("(us)") || line.contains("MB/s"); }

void read_settings(const LogLine& line, OsuSettings& settings) {
  if (line.contains("Send Buffer on")) {
    settings.on_gpus = !line.contains("HOST (H) and Receive Buffer on HOST");
  } else if (line.contains("[ pairs:")) {
    settings.pairs = std::max<int64_t>(1, to_integer(line.after("pairs:")).value_or(1));
  } else if (line.contains("Datatype: MPI_")) {
    const std::string type = lower_case(line.after("Datatype: MPI_", ". "));
    settings.data_type = stored_type_name(type == "char" ? "uint8" : type);
  } else if (is_heading(line)) {
    settings.prefix_words = line.position("Size") ? line.position("Size") : line.position("Avg");
    settings.has_extremes = line.contains("Avg Latency(us) Min Latency(us) Max Latency(us)");
    settings.is_checked = line.position("Validation").has_value();
  }
}

std::string notes_on(const OsuTest& test) {
  if (test.prints_bandwidth) {
    return std::string(
               "A time is one message's share of a window of queued messages, from the printed bandwidth.") +
           (test.two_way ? " The two directions are added." : "");
  }
  if (test.kind == Kind::pt2pt) {
    return "A time is half of the mean round trip.";
  }
  return std::string("A time is the mean over isolated calls and over ranks.") +
         (test.prints_share ? " Sizes are OSU's times the ranks." : "");
}

/// Other output may start with a number too: "2 processes were killed".
bool is_row(std::span<const std::string> cells) {
  return !cells.empty() && to_number(cells[0]) &&
         (cells.size() == 1 || std::isalpha(static_cast<unsigned char>(cells[1].front())) == 0);
}

/// OSU prints no closing line, so its rows are told from other output by their pattern: each size is a
/// multiple of the one before, and the number of columns stays the same.
class OsuSweep {
 public:
  explicit OsuSweep(bool has_sizes) : has_sizes_(has_sizes) {}

  /// Whether the line is the next row. `follows_row` says that nothing came between them.
  bool takes(std::span<const std::string> cells, bool follows_row) {
    const int64_t size = to_integer(cells.front()).value_or(-1);
    const bool goes_on = size > last_size_ && (last_size_ <= 0 || size % last_size_ == 0) &&
                         (follows_row || cells.size() <= columns_);
    if (columns_ > 0 && (!has_sizes_ || strays_ > 1 || !goes_on)) {
      strays_ += cells.size() == columns_ && cells.size() > 1 && cells[1].find('.') != npos ? 1 : 0;
      return false;
    }
    last_size_ = size;
    columns_ = std::max(columns_, cells.size());
    strays_ = 0;
    return true;
  }

  /// Whether the line is a truncated start of the next row.
  bool starts_next_size(std::span<const std::string> cells) const {
    return cells.size() == 1 && last_size_ > 0 &&
           std::to_string(2 * static_cast<uint64_t>(last_size_)).starts_with(cells[0]);
  }

 private:
  bool has_sizes_;
  int64_t last_size_ = -1;
  size_t columns_ = 0;
  /// The number of row-like lines since the last row. One may be a damaged row, but more are another table.
  int64_t strays_ = 0;
};

/// `cells` starts at the size. Returns why the row is left out, or nothing.
std::string add_row(int64_t line, std::span<const std::string> cells, const OsuTest& test,
                    const OsuSettings& settings, GroupPlacement group, LogRun& log) {
  const bool has_size = test.kind != Kind::barrier;
  const int64_t size = has_size ? to_integer(cells.front()).value_or(-1) : 0;
  cells = cells.subspan(has_size ? 1 : 0);
  std::vector<double> figures;
  for (size_t column = 0; column < (settings.has_extremes ? 3 : 1); ++column) {
    const bool is_whole = column < cells.size() && cells[column].find('.') != std::string::npos;
    const auto figure = is_whole ? to_printed(cells[column]) : std::nullopt;
    if (!figure || size < 0) {
      return damaged_row;
    }
    figures.push_back(figure->value);
  }
  const bool is_wrong = std::find(cells.begin(), cells.end(), "Fail") != cells.end();
  // An empty message has no bandwidth, and a bandwidth of 0.00 gives no time.
  if (!is_wrong && ((has_size && size == 0) || figures[0] == 0)) {
    return "";
  }
  const auto pairs = static_cast<double>(settings.pairs);
  add_collective({.kind = test.kind,
                  .group = group,
                  .size_bytes = checked_product({size, test.prints_share ? group.ranks : 1}),
                  .data_type = settings.data_type,
                  .variant = {settings.pairs > 1 ? fmt::format("pairs={}", settings.pairs) : "",
                              settings.on_gpus && settings.uses_mpi ? "mpi" : ""},
                  .queued = test.prints_bandwidth,
                  .two_way = test.two_way,
                  .seconds = figures[0] == 0         ? not_measured
                             : test.prints_bandwidth ? pairs * static_cast<double>(size) / (figures[0] * 1e6)
                                                     : figures[0] * 1e-6,
                  .statistic = test.kind == Kind::pt2pt ? "first_rank" : "mean_over_ranks",
                  .check = settings.is_checked ? "exact" : "none",
                  .wrong_data = is_wrong ? fmt::format("line {}: its validation failed", line) : ""},
                 log.run);
  if (settings.has_extremes) {
    add_rank_extremes(figures[1] * 1e-6, figures[2] * 1e-6, log.run);
  }
  // The fingerprint uses only the correct rows, if the table starts with one.
  if (!is_wrong || log.run.measurements.front().status != status::ok) {
    log.identity += fmt::format(" {} {}", size, figures[0]);
  }
  return is_wrong ? wrong_data_on_record : "";
}

/// `lines` follow the title.
void add_rows(Lines lines, const OsuTest& test, OsuSettings settings, GroupPlacement group, LogRun& log) {
  OsuSweep sweep(test.kind != Kind::barrier);
  std::string heading;
  const LogLine* last_row = nullptr;
  std::vector<LeftOut> strays;
  for (const LogLine& line : lines) {
    const size_t first = settings.prefix_words.value_or(line.words.size());
    const auto cells = std::span(line.words).subspan(std::min(first, line.words.size()));
    const bool follows_row = last_row != nullptr && last_row + 1 == &line;
    if (!is_row(cells)) {
      const std::string columns = line.after(line.position("Size") ? "Size" : "Avg", "");
      if (!is_heading(line)) {
        read_settings(line, settings);
      } else if (last_row == nullptr || columns == heading) {
        // The heading comes again for each data type.
        read_settings(line, settings);
        heading = columns;
        sweep = OsuSweep(test.kind != Kind::barrier);
        strays.clear();
      } else if (line.position("Size")) {
        return;
      }
    } else if (sweep.takes(cells, follows_row)) {
      log.left_out.insert(log.left_out.end(), strays.begin(), strays.end());
      strays.clear();
      last_row = &line;
      if (log.run.ranks.empty()) {
        log.run.ranks = unnamed_ranks(group, settings.on_gpus);
      }
      if (std::string reason = add_row(line.number, cells, test, settings, group, log); !reason.empty()) {
        log.left_out.push_back({line.number, std::move(reason)});
      }
    } else if (follows_row && &line == &lines.back() && sweep.starts_next_size(cells)) {
      log.left_out.push_back({line.number, damaged_row});
    } else {
      strays.push_back({line.number, damaged_row});
    }
  }
}

LogRun read_table(Lines lines, const std::string& file, Blanks& blanks) {
  const LogLine& title = lines.front();
  const std::string library = title.after("OSU ");
  const std::string rest = title.after(library + " ", "");
  const std::string name = lower_case(rest.substr(0, rest.find(" Test")));
  LogRun log{.tool = "OSU", .line = title.number, .identity = name};
  const auto* test = std::ranges::find(osu_tests, name, &OsuTest::title);
  if (test == std::end(osu_tests) || library.starts_with("MPI_")) {
    log.left_out.push_back({0, "only blocking collectives and two-sided latency and bandwidth are imported"});
    return log;
  }
  const OsuSettings settings{.on_gpus = library != "MPI", .uses_mpi = library.starts_with("MPI")};
  const std::string where = place_in(file, title.number);
  const Kind kind = blanks.collective({test->kind}, where);
  const int64_t ranks = blanks.ranks(kind == Kind::pt2pt ? std::optional<int64_t>(2) : std::nullopt, where);
  const GroupPlacement group{ranks, blanks.nodes(std::nullopt, ranks, where)};
  add_rows(lines.subspan(1), *test, settings, group, log);
  if (log.run.measurements.empty() && log.left_out.empty()) {
    log.left_out.push_back({0, "the run has no results"});
  }
  log.run.notes = notes_on(*test);
  if (const std::string version = title.after("Test v"); !version.empty()) {
    log.run.versions["osu"] = version;
  }
  return log;
}

}  // namespace

std::vector<LogRun> read_osu(const std::vector<LogLine>& lines, const std::string& file, Blanks& blanks) {
  std::vector<LogRun> runs;
  for (auto title = std::ranges::find_if(lines, is_title); title != lines.end();) {
    const auto end = std::find_if(title + 1, lines.end(), ends_table);
    runs.push_back(read_table({title, end}, file, blanks));
    title = std::find_if(end, lines.end(), is_title);
  }
  return runs;
}

}  // namespace plumbline::inline formats
