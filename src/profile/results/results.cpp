#include "profile/results/results.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/ranges.hpp"
#include "core/text.hpp"
#include "profile/hosts.hpp"
#include "profile/keys.hpp"
#include "profile/results/result_columns.hpp"
#include "profile/trained_steps.hpp"

namespace plumbline::inline profile {
namespace {

/// Composite rows of commsbench, imported logs and acceptance runs use the collectives' columns too.
bool is_communication(const Run& run, Row row) {
  return row.family == family::collective || run.program == "commsbench" ||
         (run.origin == "imported" && row.key.shape.starts_with("bytes=")) ||
         (!run.verdict.empty() && row.key.group.ranks > 0);
}

std::vector<Table> tables_of(const Run& run, const Rows& rows) {
  Rows collectives;
  Rows kernels;
  for (const Measurement* row : rows) {
    if (row->family != family::probe) {
      (is_communication(run, *row) ? collectives : kernels).push_back(row);
    }
  }
  std::vector<Table> tables;
  if (!kernels.empty()) {
    tables.push_back(kernel_table(run, kernels));
  }
  if (!collectives.empty()) {
    tables.push_back(collective_table(run, collectives));
  }
  return tables;
}

}  // namespace

std::vector<Table> result_tables(const Run& run) {
  return tables_of(run, transformed(run.measurements, [](Row row) { return &row; }));
}

std::string results_text(const Run& run) {
  std::string text = describe_ranks(run.ranks) + "\n";
  if (const std::vector<TrainedStep> steps = trained_steps(run); !steps.empty()) {
    return text + trained_steps_text(steps);
  }
  const std::vector<Measurement>& all = run.measurements;
  const std::vector<bool> is_shown_later = rows_in_findings(run);
  for (size_t first = 0; first < all.size();) {
    const std::string& point = all[first].sweep_point;
    Rows rows;
    for (; first < all.size() && all[first].sweep_point == point; ++first) {
      if (!is_shown_later[first]) {
        rows.push_back(&all[first]);
      }
    }
    for (const Table& table : tables_of(run, rows)) {
      text += "\n" + (point.empty() ? "" : printable(point) + "\n") + to_text(table);
    }
  }
  text += collective_findings_text(run);
  if (std::ranges::any_of(
          all, [](Row row) { return row.oversubscribed && is_usable(row) && row.family != family::probe; })) {
    text += "\nTimes marked * include waiting for CPUs that other ranks or programs also used.\n";
  }
  return text;
}

std::string describe_ranks(const std::vector<RankRecord>& ranks) {
  std::map<std::pair<std::string, int64_t>, int64_t> kinds;
  for (const RankRecord& rank : ranks) {
    ++kinds[{rank.device, rank.threads}];
  }
  std::vector<std::string> parts;
  for (const auto& [kind, count] : kinds) {
    const auto& [device, threads] = kind;
    std::string part = kinds.size() > 1 ? fmt::format("{} x {}", count, device) : device;
    if (threads > 0) {
      part += fmt::format(", {}{}", counted(threads, "thread"), count > 1 ? " each" : "");
    }
    parts.push_back(printable(part));
  }
  return fmt::format("{} on {}: {}", counted(std::ssize(ranks), "rank"),
                     counted(Hosts(ranks).count(), "host"), join(parts, "; "));
}

}  // namespace plumbline::inline profile
