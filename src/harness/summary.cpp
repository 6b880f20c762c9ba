#include "harness/summary.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace plumbline::inline harness {
namespace {

void add_rank(Measurement& row, int rank, const RankSamples& own, const std::vector<RankRecord>& ranks) {
  if (row.ranks.empty()) {
    row.time.samples = std::ssize(own.seconds);
    row.calls_per_sample = own.calls_per_sample;
    row.stop_reason = own.stop_reason;
  }
  if (row.ranks.empty() || row.detail.empty()) {
    row.detail = own.remark;
  }
  row.ranks.push_back(rank);
  row.oversubscribed = row.oversubscribed || own.waited_for_cpu;
  row.sample_seconds.insert(row.sample_seconds.end(), own.seconds.begin(), own.seconds.end());
  if (own.error && row.status == status::ok) {
    row.status = status::wrong_data;
    row.detail = fmt::format("rank {} on {}: {}", rank, ranks.at(rank).host, *own.error);
  }
}

}  // namespace

MeasurementKey key_on(const RankRecord& rank, const Measurement& record) {
  MeasurementKey key = record.key;
  if (record.family != family::collective) {
    key.device = rank.device;
    key.threads = rank.threads;
  }
  return key;
}

Measurement summarize_together(const Measurement& record, const SamplesByRank& samples,
                               const std::vector<RankRecord>& ranks) {
  Measurement row = record;
  for (const auto& [rank, own] : samples) {
    add_rank(row, rank, own, ranks);
  }
  row.statistic = "max_over_ranks";
  row.time = summarize(row.slowest_samples());
  return row;
}

std::vector<Measurement> summarize_ranks(const Measurement& record, const SamplesByRank& samples,
                                         const std::vector<RankRecord>& ranks) {
  if (record.family == family::collective) {
    return {summarize_together(record, samples, ranks)};
  }
  std::vector<Measurement> rows;
  for (const auto& [rank, own] : samples) {
    const MeasurementKey key = key_on(ranks.at(rank), record);
    auto row = std::ranges::find(rows, key, &Measurement::key);
    if (row == rows.end()) {
      row = rows.insert(row, record);
      row->key = key;
    }
    add_rank(*row, rank, own, ranks);
  }
  for (Measurement& row : rows) {
    row.statistic = "slowest_rank";
    row.time = std::ranges::max(row.time_by_rank(), {}, &TimeSummary::median_seconds);
  }
  return rows;
}

std::vector<Measurement> summarize_phases(const std::vector<Measurement>& phases, const Measurement& record,
                                          const SamplesByRank& samples,
                                          const std::vector<RankRecord>& ranks) {
  std::vector<Measurement> rows{summarize_together(record, samples, ranks)};
  SamplesByRank part = samples;
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    for (auto& [rank, own] : part) {
      own.seconds = own.phase_seconds.at(phase);
    }
    Measurement& row = rows.emplace_back(summarize_together(phases[phase], part, ranks));
    row.check = record.check;
    row.oversubscribed = rows.front().oversubscribed;
  }
  return rows;
}

}  // namespace plumbline::inline harness
