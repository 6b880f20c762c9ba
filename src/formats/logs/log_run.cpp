#include "formats/logs/log_run.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/text.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline formats {

std::string place_in(const std::string& file, int64_t line) {
  return line > 0 ? fmt::format("{}, line {}", file, line) : file;
}

std::vector<RankRecord> unnamed_ranks(GroupPlacement group, bool on_gpus, const std::string& device) {
  std::vector<RankRecord> ranks;
  ranks.reserve(static_cast<size_t>(group.ranks));
  for (int64_t rank = 0; rank < group.ranks; ++rank) {
    ranks.push_back(
        {.host = group.nodes > 0 ? fmt::format("unnamed-{}", rank * group.nodes / group.ranks + 1) : "",
         .device_kind = on_gpus ? "gpu" : "cpu",
         .device = on_gpus ? device : "CPU"});
  }
  return ranks;
}

std::string stored_type_name(const std::string& name) {
  try {
    return std::string(to_string(parse_data_type(name)));
  } catch (const InputError&) {
    return name;
  }
}

void add_collective(const LoggedTime& time, Run& run) {
  const int64_t messages =
      time.kind == CollectiveKind::incast ? std::max<int64_t>(time.group.ranks - 1, 1) : 1;
  Measurement row = collective_record({time.kind, DataType::uint8, time.size_bytes / messages},
                                      run.ranks.at(0).device, time.group);
  row.bytes = time.size_bytes;
  std::vector<std::string> variant = time.variant;
  std::erase(variant, "");
  row.key.data_type = time.data_type;
  row.key.variant = join(variant, " ");
  if (time.two_way) {
    row.name = row.key.operation = "pt2pt_two_way";
  }
  // As in commsbench, two-way and uneven transfers are not operations that the planner looks up.
  if (time.two_way || row.key.variant.find("uneven") != std::string::npos) {
    row.family = family::composite;
  }
  row.key.timing_mode = time.queued ? queued_timing : isolated_timing;
  row.time.median_seconds = time.seconds;
  row.time.mean_seconds = time.seconds;
  row.statistic = time.statistic;
  row.stop_reason = "fixed_count";
  row.check = time.check;
  row.status = time.wrong_data.empty() ? status::ok : status::wrong_data;
  row.detail = time.wrong_data;
  run.measurements.push_back(std::move(row));
}

void add_rank_extremes(double fastest_seconds, double slowest_seconds, Run& run) {
  const int64_t row = std::ssize(run.measurements) - 1;
  run.metrics.push_back({.measurement = row, .name = "fastest_rank_seconds", .value = fastest_seconds});
  run.metrics.push_back({.measurement = row, .name = "slowest_rank_seconds", .value = slowest_seconds});
}

}  // namespace plumbline::inline formats
