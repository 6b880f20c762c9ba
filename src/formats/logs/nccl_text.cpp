#include <algorithm>
#include <span>
#include <tuple>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "formats/logs/logs.hpp"
#include "formats/logs/nccl_table.hpp"

namespace plumbline::inline formats {
namespace {

using Words = std::vector<std::string>;

/// Each half of a row has time, algbw, busbw and #wrong. Per-iteration columns may follow.
constexpr size_t usual_half_width = 4;

bool is_cell(const std::string& word) {
  return word == "N/A" || word.ends_with("nan") || word == "inf" || to_number(word).has_value();
}

/// The words from the size on, if there are a size, a count and a type. The type may run into a host name.
Words row_words(const LogLine& line) {
  for (auto size = line.words.begin(); line.words.end() - size >= 3; ++size) {
    const bool is_cut_at_type =
        line.interrupted && size + 3 == line.words.end() && size == line.words.begin();
    if (to_integer(size[0]).value_or(-1) >= 0 && to_integer(size[1]).value_or(-1) >= 0 &&
        (nccl_type_bytes(size[2]) > 0 || is_cut_at_type)) {
      return {size, line.words.end()};
    }
  }
  return {};
}

std::optional<NcclTiming> read_timing(std::span<const std::string> cells, double unit_seconds,
                                      bool in_place) {
  const auto time = to_printed(cells[0]);
  const auto busbw = to_printed(cells[2]);
  if (!time || !busbw || !is_cell(cells[3])) {
    return std::nullopt;
  }
  return NcclTiming{
      in_place,
      {time->value * unit_seconds, time->error * unit_seconds},
      {busbw->value * 1e9, busbw->error * 1e9},
      cells[3] == "N/A" ? std::nullopt : std::optional(to_number(cells[3]).value_or(not_measured))};
}

/// How often the most frequent row comes. One job prints each once, unless it was told to repeat its sweep.
int64_t most_repeats(const NcclTable& table) {
  std::map<std::tuple<int64_t, std::string, std::string, int64_t>, int64_t> counts;
  int64_t most = 0;
  for (const NcclRow& row : table.rows) {
    most = std::max(most, row.size_bytes > 0 ? ++counts[{row.size_bytes, row.type, row.redop, row.root}] : 0);
  }
  return most;
}

class NcclTableReader {
 public:
  void read(const LogLine& line) {
    if (has_heading_ && read_row(line)) {
      return;
    }
    if (line.position("algbw") && line.position("busbw") && line.position("type")) {
      read_heading(line);
    } else if (line.contains("Out of bounds values")) {
      table_.failed = table_.failed || line.contains("FAILED");
      ++closing_lines_;
      drop_unfinished_row();
    } else if (!line.contains("test concluded")) {
      read_preamble(line);
    }
  }

  std::vector<NcclTable> finish() {
    start_table();
    return std::move(tables_);
  }

 private:
  void start_table() {
    table_.is_cut_short = closing_lines_ == 0 && (opening_lines_ > 0 || !row_.empty());
    drop_unfinished_row();
    if (table_.line > 0) {
      join_separate_jobs();
      unclosed_tables_ = closing_lines_ == 0 && !table_.separate_jobs ? unclosed_tables_ + 1 : 0;
      tables_.push_back(std::move(table_));
    }
    table_ = std::exchange(next_, {});
    has_heading_ = false;
    opening_lines_ = 0;
    closing_lines_ = 0;
  }

  /// Jobs that write to one file at once each seem to open a table. The last of those then gets the rows and
  /// the closing lines of them all.
  void join_separate_jobs() {
    // One job that was cancelled among its rows may be followed by one that repeats its sweep.
    const bool follows_cancelled_job =
        unclosed_tables_ > 0 && closing_lines_ == 1 && !tables_.back().rows.empty();
    const bool others_are_open = (unclosed_tables_ > 0 && !follows_cancelled_job) || opening_lines_ > 1;
    const int64_t jobs = std::max(closing_lines_, others_are_open ? most_repeats(table_) : 0);
    if (jobs < 2 || (!others_are_open && most_repeats(table_) < 2)) {
      return;
    }
    table_.separate_jobs = true;
    for (int64_t others = std::min(jobs - 1, unclosed_tables_); others > 0; --others) {
      table_.line = tables_.back().line;
      tables_.pop_back();
    }
  }

  /// Starts a table if needed. A log may be cut anywhere, so any line of the header may be the first.
  NcclTable& opening(const LogLine& line, bool starts_anew = false) {
    if (starts_anew || has_heading_ || table_.line == 0) {
      start_table();
      table_.line = line.number;
    }
    return table_;
  }

  /// Handles the lines before the rank list. If ranks are already listed, that run died before its first row.
  void open_run(const LogLine& line) { opening(line, !table_.ranks.empty()); }

  void read_preamble(const LogLine& line) {
    if (line.contains("nccl-tests version")) {
      open_run(line);
      table_.versions = {{"nccl-tests", line.after("nccl-tests version")},
                         {"nccl", line.after("nccl-library=")}};
    } else if (line.contains("Collective test starting:")) {
      open_run(line);
      read_nccl_command(line.words, table_);
      table_.named = table_.mentioned;
    } else if (line.position("nThread") && line.position("nGpus")) {
      open_run(line);
      ++opening_lines_;
      const auto small = [&](const char* name) {
        return std::clamp<int64_t>(to_integer(line.after(name)).value_or(0), 0, 1024);
      };
      table_.process_ranks = small("nThread") * small("nGpus");
      table_.graph = small("graph:") > 0;
    } else if (line.contains("rccl-tests: Version")) {
      opening(line).tool = "rccl-tests";
      table_.versions["rccl-tests"] = line.after("Version");
    } else if (line.contains("Blocking Enabled")) {
      opening(line).blocking = true;
      table_.times_barrier = line.contains("and barrier after each collective");
    } else if (line.contains("commsbench settings:")) {
      read_commsbench_settings(line, opening(line));
    } else if (line.contains("the second half of each row repeats the first")) {
      opening(line).repeats_first_half = true;
    } else if (line.position("Rank") && line.position("on") && line.position("device")) {
      read_rank(line);
    } else if (line.contains("_perf") && (has_heading_ || table_.line == 0)) {
      read_nccl_command(line.words, next_);
    }
  }

  void read_rank(const LogLine& line) {
    const auto number = to_integer(line.after("Rank "));
    const size_t device = line.text.find(" device ");
    const size_t bus_end = line.text.find(']', device);
    if (!number || *number < 0 || *number > std::numeric_limits<int32_t>::max() ||
        bus_end == std::string::npos) {
      return;
    }
    const NcclRank rank{.group = to_integer(line.after("Group ")).value_or(0),
                        .host = line.after(" on "),
                        .slot = line.text.substr(device, bus_end - device),
                        .device = line.text.substr(std::min(bus_end + 2, line.text.size())),
                        .device_number = to_integer(line.after(" device ")).value_or(0),
                        .process = to_integer(line.after("Pid ")).value_or(0)};
    const bool is_new = opening(line).ranks.emplace(*number, rank).second;
    table_.separate_jobs = table_.separate_jobs || !is_new;
  }

  void read_heading(const LogLine& line) {
    // Separate jobs each print a heading before any of them prints a row.
    if (!has_heading_ || closing_lines_ > 0 || !table_.rows.empty()) {
      opening(line);
    }
    has_heading_ = true;
    table_.has_redop_column = line.position("redop") || line.position("op");
    table_.has_root_column = line.position("root").has_value();
    table_.prints_deviation = !line.position("wrong");
    table_.prints_cpu_time = line.position("cputime").has_value();
    unit_seconds_ = line.position("res") ? 1e-3 : 1e-6;
    halves_ = static_cast<size_t>(std::count(line.words.begin(), line.words.end(), "busbw"));
    half_width_ =
        usual_half_width + static_cast<size_t>(std::ranges::count_if(
                               line.words, [](const std::string& word) { return word.starts_with("i_"); })) /
                               halves_;
  }

  /// Whether the line starts a row, or goes on with one that other output broke into.
  bool read_row(const LogLine& line) {
    Words words = row_words(line);
    if (!words.empty()) {
      drop_unfinished_row();
      row_line_ = line.number;
    } else if (!row_.empty()) {
      words = line.words;
    }
    if (line.interrupted && !words.empty()) {
      drop_host(words);
    }
    if (row_line_ != line.number) {
      words.erase(words.begin(), std::find_if_not(words.rbegin(), words.rend(), is_cell).base());
      if (words.size() < usual_half_width) {
        return false;
      }
    }
    row_.insert(row_.end(), words.begin(), words.end());
    if (auto row = complete_row()) {
      table_.rows.push_back(std::move(*row));
      row_.clear();
    } else if (closing_lines_ > 0) {
      // After the table, what only starts like a row is another program's line.
      row_.clear();
      return false;
    }
    return true;
  }

  void drop_host(Words& words) const {
    size_t host_length = 0;
    for (const auto& [number, rank] : table_.ranks) {
      host_length = std::max(host_length, words.back().ends_with(rank.host) ? rank.host.size() : 0);
    }
    words.back().resize(host_length > 0 ? words.back().size() - host_length : 0);
    std::erase(words, "");
  }

  std::optional<NcclRow> complete_row() const {
    std::span<const std::string> rest(row_);
    if (rest.size() < 3 + usual_half_width || nccl_type_bytes(rest[2]) == 0) {
      return std::nullopt;
    }
    NcclRow row{row_line_, *to_integer(rest[0]), *to_integer(rest[1]), rest[2]};
    rest = rest.subspan(3);
    if (table_.has_redop_column && !is_cell(rest.front())) {
      row.redop = rest.front();
      rest = rest.subspan(1);
    }
    if (table_.has_root_column) {
      const auto root = to_integer(rest.front());
      if (!root) {
        return std::nullopt;
      }
      row.root = *root;
      rest = rest.subspan(1);
    }
    for (size_t half = 0; half < halves_; ++half) {
      const auto timing =
          rest.size() < half_width_ ? std::nullopt : read_timing(rest, unit_seconds_, half == 1);
      if (!timing) {
        return std::nullopt;
      }
      row.timings.push_back(*timing);
      rest = rest.subspan(half_width_);
    }
    return row;
  }

  void drop_unfinished_row() {
    if (!row_.empty()) {
      table_.damaged.push_back({row_line_, damaged_row});
    }
    row_.clear();
  }

  std::vector<NcclTable> tables_;
  NcclTable table_;
  /// Holds what a command line says of the run that follows it.
  NcclTable next_;
  bool has_heading_ = false;
  /// Each job prints one line of its settings and one of its check.
  int64_t opening_lines_ = 0;
  int64_t closing_lines_ = 0;
  /// How many of the latest `tables_` had no closing line.
  int64_t unclosed_tables_ = 0;
  double unit_seconds_ = 0;
  size_t halves_ = 0;
  size_t half_width_ = 0;
  /// The words so far of an unfinished row.
  Words row_;
  int64_t row_line_ = 0;
};

}  // namespace

std::vector<LogRun> read_nccl_text(const std::vector<LogLine>& lines, const std::string& file,
                                   Blanks& blanks) {
  NcclTableReader reader;
  for (const LogLine& line : lines) {
    reader.read(line);
  }
  return transformed(reader.finish(),
                     [&](const NcclTable& table) { return to_log_run(table, file, blanks); });
}

}  // namespace plumbline::inline formats
