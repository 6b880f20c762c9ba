#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "core/json/json.hpp"
#include "core/statistics.hpp"
#include "core/text.hpp"
#include "planner/runs/predict_runs.hpp"

namespace plumbline::inline planner {
namespace {

using PredictedRuns = std::vector<const PredictedRun*>;

template <typename Value>
Cell cell_of(const std::optional<Value>& value) {
  return value ? Cell(*value) : Cell();
}

Cell text_cell(const std::string& text) { return text.empty() ? Cell() : Cell(text); }

/// Grade C is too rough to be scored with the rest.
bool is_rough(const PredictedRun& entry) { return lower_case(entry.run.grade) == "c"; }

bool is_mixed(const PredictedRun& entry) { return !entry.run.placement.empty(); }

Table run_table(const std::vector<PredictedRun>& runs) {
  Table table{{{"id", "id"},
               {"source"},
               {"grade"},
               {"framework", "framework"},
               {"step_seconds", "step", Unit::seconds},
               {"step_low_seconds"},
               {"step_high_seconds"},
               {"measured_step_seconds", "measured", Unit::seconds},
               {"time_error", "error", Unit::share},
               {"peak_bytes", "memory", Unit::bytes},
               {"memory_error", "error", Unit::share},
               {"fits", "fits"},
               {"refusal"},
               {"mixed"}}};
  for (const PredictedRun& entry : runs) {
    const auto of = [&](auto RunForecast::* field) {
      return entry.forecast ? Cell(*entry.forecast.*field) : Cell();
    };
    table.rows.push_back({entry.run.id, text_cell(entry.run.source), text_cell(entry.run.grade),
                          of(&RunForecast::framework), of(&RunForecast::step_seconds),
                          of(&RunForecast::low_seconds), of(&RunForecast::high_seconds),
                          cell_of(entry.run.observed.step_seconds), cell_of(entry.time_error()),
                          of(&RunForecast::peak_bytes), cell_of(entry.memory_error()),
                          entry.forecast && entry.forecast->fits ? Cell(*entry.forecast->fits) : Cell(),
                          text_cell(entry.refusal), is_mixed(entry)});
  }
  return table;
}

std::vector<Cell> score_row(const std::string& source, bool rough, const PredictedRuns& runs) {
  std::vector<double> sizes;
  std::vector<double> memory_sizes;
  double bias = 0;
  double held = 0;
  double ranges = 0;
  for (const PredictedRun* entry : runs) {
    if (const auto error = entry->time_error()) {
      const double seconds = *entry->run.observed.step_seconds;
      sizes.push_back(std::abs(*error));
      bias += *error;
      ranges += std::isnan(entry->forecast->low_seconds) ? 0 : 1;
      held += entry->forecast->low_seconds <= seconds && seconds <= entry->forecast->high_seconds ? 1 : 0;
    }
    if (const auto error = entry->memory_error()) {
      memory_sizes.push_back(std::abs(*error));
    }
  }
  const TimeSummary time = summarize(sizes);
  const auto count = static_cast<double>(sizes.size());
  return {source,
          rough,
          std::ssize(sizes),
          time.mean_seconds,
          time.median_seconds,
          time.max_seconds,
          bias / count,
          ranges > 0 ? Cell(held / ranges) : Cell(),
          summarize(memory_sizes).mean_seconds};
}

Table score_table(const std::vector<PredictedRun>& runs) {
  Table table{{{"source", "source"},
               {"grade_c", "grade C"},
               {"runs", "runs"},
               {"mean_time_error", "mean error", Unit::share},
               {"median_time_error", "median", Unit::share},
               {"worst_time_error", "worst", Unit::share},
               {"time_bias", "bias", Unit::share},
               {"range_held_share", "in range", Unit::share},
               {"mean_memory_error", "memory error", Unit::share}}};
  for (const bool rough : {false, true}) {
    std::map<std::string, PredictedRuns> by_source;
    PredictedRuns all;
    for (const PredictedRun& entry : runs) {
      if (is_rough(entry) == rough && (entry.time_error() || entry.memory_error())) {
        const std::string& source = entry.run.source;
        if (is_mixed(entry)) {
          by_source[source.empty() ? "mixed" : source + " (mixed)"].push_back(&entry);
          continue;
        }
        by_source[source].push_back(&entry);
        all.push_back(&entry);
      }
    }
    for (const auto& [source, own] : by_source) {
      if (!source.empty()) {
        table.rows.push_back(score_row(source, rough, own));
      }
    }
    if (!all.empty() && (!rough || table.rows.empty())) {
      table.rows.push_back(score_row("all", rough, all));
    }
  }
  return table;
}

Table sweep_table(const std::vector<PredictedRun>& runs) {
  Table table{{{"sweep", "sweep"},
               {"grade_c", "grade C"},
               {"runs", "runs"},
               {"chosen", "chosen"},
               {"fastest", "fastest"},
               {"regret", "slower by", Unit::share}}};
  std::map<std::string, PredictedRuns> sweeps;
  for (const PredictedRun& entry : runs) {
    if (!entry.run.sweep.empty() && entry.time_error()) {
      sweeps[entry.run.sweep].push_back(&entry);
    }
  }
  for (auto& [name, own] : sweeps) {
    if (!std::ranges::all_of(own, [](auto* entry) { return is_rough(*entry); })) {
      std::erase_if(own, [](auto* entry) { return is_rough(*entry); });
    }
    if (own.size() < 2) {
      continue;
    }
    const PredictedRun* chosen =
        *std::ranges::min_element(own, {}, [](auto* entry) { return entry->forecast->step_seconds; });
    const PredictedRun* fastest =
        *std::ranges::min_element(own, {}, [](auto* entry) { return *entry->run.observed.step_seconds; });
    table.rows.push_back({name, is_rough(*chosen), std::ssize(own), chosen->run.id, fastest->run.id,
                          *chosen->run.observed.step_seconds / *fastest->run.observed.step_seconds - 1});
  }
  return table;
}

/// Counts the runs that finished, or those that failed, and how many of them are predicted to fit.
std::pair<int64_t, int64_t> count_fitting(const std::vector<PredictedRun>& runs, bool finished) {
  std::pair<int64_t, int64_t> counts;
  for (const PredictedRun& entry : runs) {
    if (entry.forecast && entry.forecast->fits &&
        (finished ? entry.time_error().has_value() : entry.run.observed.status != "ok")) {
      ++counts.first;
      counts.second += *entry.forecast->fits ? 1 : 0;
    }
  }
  return counts;
}

}  // namespace

Report to_report(const std::vector<PredictedRun>& runs) {
  const Table table = run_table(runs);
  const Table scores = score_table(runs);
  const Table sweeps = sweep_table(runs);
  const auto [finished, finished_fitting] = count_fitting(runs, true);
  const auto [failed, failed_fitting] = count_fitting(runs, false);
  std::string text = to_text(table);
  std::set<std::string> notes;
  for (const PredictedRun& entry : runs) {
    if (entry.forecast) {
      notes.insert(entry.forecast->notes.begin(), entry.forecast->notes.end());
    } else {
      text += printable(fmt::format("{} is not estimated: {}", entry.run.id, entry.refusal)) + "\n";
    }
  }
  for (const Table* more : {&scores, &sweeps}) {
    text += more->rows.empty() ? "" : "\n" + to_text(*more);
  }
  if (finished + failed > 0) {
    text += fmt::format("\nPredicted to fit: {} of the {} that finished, and {} of the {} that failed.\n",
                        finished_fitting, finished, failed_fitting, failed);
  }
  text += notes.empty()
              ? ""
              : "\nLinks that a run does not give are the catalogue's; `notes` in --json names each.\n";
  return {text,
          json_text({{"runs", json_rows({table})},
                     {"scores", json_rows({scores})},
                     {"sweeps", json_rows({sweeps})},
                     {"notes", notes},
                     {"finished_but_said_not_to_fit", finished - finished_fitting},
                     {"failed_but_said_to_fit", failed_fitting}}),
          to_csv({table})};
}

}  // namespace plumbline::inline planner
