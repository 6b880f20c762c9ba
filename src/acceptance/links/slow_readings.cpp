#include "acceptance/links/slow_readings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/text.hpp"

namespace plumbline::inline acceptance {
namespace {

// Each metric's text is the check's name, followed by a space and the direction if there is one.
constexpr const char* readings_metric = "readings";
constexpr const char* slow_readings_metric = "slow_readings";
constexpr const char* slowest_metric = "slowest_reading_share";

bool is_count(const MetricRecord& metric) {
  return metric.name == readings_metric || metric.name == slow_readings_metric ||
         metric.name == slowest_metric;
}

std::string check_in(const std::string& text) { return text.substr(0, text.find(' ')); }

}  // namespace

void record_slow_counts(const std::string& check, const std::vector<SlowCount>& counts, Run& run) {
  std::erase_if(run.metrics, [&](const MetricRecord& metric) {
    return is_count(metric) && check_in(metric.text) == check;
  });
  for (const SlowCount& count : counts) {
    if (count.slow_readings == 0) {
      continue;
    }
    const std::string text = check + (count.direction.empty() ? "" : " " + count.direction);
    for (const auto& [name, value] : {std::pair{readings_metric, static_cast<double>(count.readings)},
                                      {slow_readings_metric, static_cast<double>(count.slow_readings)},
                                      {slowest_metric, count.slowest_share}}) {
      run.metrics.push_back({.rank = count.rank, .name = name, .value = value, .text = text});
    }
  }
}

Table slow_readings_table(const Run& run) {
  using Subject = std::pair<int64_t, std::string>;
  using Figures = std::map<std::string, double>;
  std::map<Subject, Figures> by_subject;
  for (const MetricRecord& metric : run.metrics) {
    // An edited profile may hold any figure.
    if (is_count(metric) && metric.rank >= 0 && metric.rank < std::ssize(run.ranks) && metric.value >= 0 &&
        metric.value < 1e18) {
      by_subject[{metric.rank, metric.text}][metric.name] = metric.value;
    }
  }
  Table table{{{"host", "host"},
               {"check", "check"},
               {"direction", "direction"},
               {"slow_readings", "slow", Unit::count},
               {"readings", "readings", Unit::count},
               {"slowest_share", "slowest / peers' median", Unit::share}}};
  for (auto& [subject, figures] : by_subject) {
    const auto& [rank, text] = subject;
    const size_t space = text.find(' ');
    table.rows.push_back({printable(run.ranks[rank].host), printable(check_in(text)),
                          space == npos ? Cell() : Cell(printable(text.substr(space + 1))),
                          static_cast<int64_t>(figures[slow_readings_metric]),
                          static_cast<int64_t>(figures[readings_metric]), figures[slowest_metric]});
  }
  std::ranges::stable_sort(table.rows, std::greater(), [](const std::vector<Cell>& row) {
    return static_cast<double>(std::get<int64_t>(row[3])) /
           static_cast<double>(std::max<int64_t>(std::get<int64_t>(row[4]), 1));
  });
  return table;
}

std::string slow_readings_text(const Run& run) {
  constexpr size_t most_rows = 10;
  Table table = slow_readings_table(run);
  const size_t rows = table.rows.size();
  table.rows.resize(std::min(rows, most_rows));
  return rows == 0
             ? ""
             : "\nSlow readings by host, before any retest:\n" + to_text(table) +
                   (rows > most_rows ? fmt::format("and {} more, which --json lists\n", rows - most_rows)
                                     : "");
}

}  // namespace plumbline::inline acceptance
