#include "transformer/layer_totals.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline transformer {

Measurement LayerTotals::add_up(const LayerTotal& total, size_t device_kind) {
  // A case that did not run has one row for all devices.
  const auto term_at = [&](size_t position) -> const Measurement& {
    return rows_by_case_.at(position).at(std::min(device_kind, rows_by_case_[position].size() - 1));
  };
  Measurement sum = total.record;
  sum.statistic = "sum_of_rows";
  sum.time.median_seconds = sum.time.min_seconds = sum.time.mean_seconds = 0;
  for (const auto& [position, repeats] : total.repeats) {
    const Measurement& term = term_at(position);
    sum.flops = checked_sum({sum.flops, checked_product({term.flops, repeats})});
    sum.bytes = checked_sum({sum.bytes, checked_product({term.bytes, repeats})});
    sum.time.median_seconds += static_cast<double>(repeats) * term.time.median_seconds;
    sum.time.min_seconds += static_cast<double>(repeats) * term.time.min_seconds;
    sum.time.mean_seconds += static_cast<double>(repeats) * term.time.mean_seconds;
    sum.oversubscribed = sum.oversubscribed || term.oversubscribed;
    sum.key.timing_mode = term.key.timing_mode;
    if (is_usable(term)) {
      sum.key.device = term.key.device;
      sum.key.threads = term.key.threads;
    } else {
      sum.status = status::skipped;
      sum.detail = term.name + " has no time";
    }
  }
  for (const auto& [position, repeats] : total.repeats) {
    const Measurement& term = term_at(position);
    if (total.is_whole_layer && is_usable(sum) && sum.detail.empty()) {
      shares_[{term.sweep_point, term.name, term.pass, term.key}] =
          static_cast<double>(repeats) * term.time.median_seconds / sum.time.median_seconds;
    }
  }
  return sum;
}

std::vector<Measurement> LayerTotals::after_case(size_t position, const std::vector<Measurement>& rows) {
  rows_by_case_.push_back(rows);
  const auto point = totals_.find(position);
  if (point == totals_.end()) {
    return {};
  }
  const size_t device_kinds = std::ranges::max(transformed(rows_by_case_, std::ranges::size));
  std::vector<Measurement> sums;
  for (const LayerTotal& total : point->second) {
    for (size_t kind = 0; kind < device_kinds; ++kind) {
      sums.push_back(add_up(total, kind));
    }
  }
  rows_by_case_.clear();
  return sums;
}

void LayerTotals::note_shares(Run& run) const {
  for (size_t index = 0; index < run.measurements.size(); ++index) {
    const Measurement& row = run.measurements[index];
    if (const auto share = shares_.find({row.sweep_point, row.name, row.pass, row.key});
        share != shares_.end()) {
      run.metrics.push_back(
          {.measurement = static_cast<int64_t>(index), .name = layer_share_metric, .value = share->second});
    }
  }
}

}  // namespace plumbline::inline transformer
