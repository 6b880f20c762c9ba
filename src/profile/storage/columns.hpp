#pragma once

#include <concepts>
#include <string>
#include <type_traits>

#include "profile/records.hpp"

// This file names every stored field once, for both reading and writing.

namespace plumbline::inline profile {

/// Matches `Record` and `const Record`.
template <typename Given, typename Record>
concept Is = std::same_as<std::remove_const_t<Given>, Record>;

/// More columns of `measurements`: where a row's ranks and samples lie in the run's flat arrays.
struct MeasurementSlices {
  int64_t rank_offset = 0;
  int64_t rank_count = 0;
  int64_t sample_offset = 0;
  int64_t sample_count = 0;
};

/// A row of a table that holds a map.
using NamedText = std::pair<std::string, std::string>;

void for_each_attribute(Is<Run> auto& run, auto&& attribute) {
  attribute("program", run.program);
  attribute("command", run.command);
  attribute("started", run.started);
  attribute("duration_seconds", run.duration_seconds);
  attribute("notes", run.notes);
  attribute("state", run.state);
  attribute("origin", run.origin);
  attribute("source", run.source);
  attribute("verdict", run.verdict);
}

/// Visits every table except `measurements`, whose rows hold arrays.
void for_each_plain_table(Is<Run> auto& run, auto&& table) {
  table("versions", run.versions);
  table("environment", run.environment);
  table("documents", run.documents);
  table("ranks", run.ranks);
  table("links", run.links);
  table("overlaps", run.overlaps);
  table("checks", run.checks);
  table("suspects", run.suspects);
  table("metrics", run.metrics);
}

void for_each_column(Is<Measurement> auto& row, auto&& column) {
  column("operation", row.key.operation);
  column("shape", row.key.shape);
  column("data_type", row.key.data_type);
  column("variant", row.key.variant);
  column("device", row.key.device);
  column("threads", row.key.threads);
  column("timing_mode", row.key.timing_mode);
  column("group_ranks", row.key.group.ranks);
  column("group_nodes", row.key.group.nodes);
  column("family", row.family);
  column("name", row.name);
  column("pass", row.pass);
  column("sweep_point", row.sweep_point);
  column("flops", row.flops);
  column("bytes", row.bytes);
  column("bus_factor", row.bus_factor);
  column("status", row.status);
  column("detail", row.detail);
  column("check", row.check);
  column("oversubscribed", row.oversubscribed);
  column("samples_per_rank", row.time.samples);
  column("median_seconds", row.time.median_seconds);
  column("min_seconds", row.time.min_seconds);
  column("max_seconds", row.time.max_seconds);
  column("mean_seconds", row.time.mean_seconds);
  column("deviation_seconds", row.time.deviation_seconds);
  column("p95_seconds", row.time.p95_seconds);
  column("p99_seconds", row.time.p99_seconds);
  column("statistic", row.statistic);
  column("stop_reason", row.stop_reason);
  column("calls_per_sample", row.calls_per_sample);
}

void for_each_column(Is<MeasurementSlices> auto& row, auto&& column) {
  column("rank_offset", row.rank_offset);
  column("rank_count", row.rank_count);
  column("sample_offset", row.sample_offset);
  column("sample_count", row.sample_count);
}

void for_each_column(Is<NamedText> auto& row, auto&& column) {
  column("name", row.first);
  column("value", row.second);
}

void for_each_column(Is<RankRecord> auto& row, auto&& column) {
  column("host", row.host);
  column("device_kind", row.device_kind);
  column("device", row.device);
  column("device_uuid", row.device_uuid);
  column("memory_bytes", row.memory_bytes);
  column("threads", row.threads);
  column("cpus", row.cpus);
  column("nic", row.nic);
  column("topology", row.topology);
}

void for_each_column(Is<LinkRecord> auto& row, auto&& column) {
  column("measurement", row.measurement);
  column("source_rank", row.source_rank);
  column("destination_rank", row.destination_rank);
  column("rail", row.rail);
  column("round", row.round);
}

void for_each_column(Is<OverlapRecord> auto& row, auto&& column) {
  column("communication_measurement", row.communication_measurement);
  column("compute_measurement", row.compute_measurement);
  column("together_measurement", row.together_measurement);
  column("communication_together_seconds", row.communication_together_seconds);
  column("compute_together_seconds", row.compute_together_seconds);
  column("progress_polls", row.progress_polls);
}

void for_each_column(Is<CheckRecord> auto& row, auto&& column) {
  column("name", row.name);
  column("outcome", row.outcome);
  column("hosts", row.hosts);
  column("component", row.component);
  column("measured", row.measured);
  column("expected", row.expected);
  column("unit", row.unit);
  column("basis", row.basis);
  column("measurement", row.measurement);
  column("suspect", row.suspect);
}

void for_each_column(Is<SuspectRecord> auto& row, auto&& column) {
  column("kind", row.kind);
  column("hosts", row.hosts);
  column("component", row.component);
  column("reason", row.reason);
}

void for_each_column(Is<MetricRecord> auto& row, auto&& column) {
  column("measurement", row.measurement);
  column("rank", row.rank);
  column("name", row.name);
  column("index", row.index);
  column("value", row.value);
  column("text", row.text);
}

}  // namespace plumbline::inline profile
