#include "clusterbench/sustained_clock.hpp"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "clusterbench/steady_load.hpp"
#include "core/counts.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "harness/launch/agreement.hpp"
#include "profile/keys.hpp"

namespace plumbline {
namespace {

constexpr const char* sustained_rate_metric = "sustained_flops_per_second";
constexpr const char* brief_rate_metric = "brief_flops_per_second";
constexpr const char* settling_metric = "settling_seconds";
constexpr const char* settled_metric = "settled";

void record_steady_state(const SteadyState& state, Session& session) {
  const Session::Services& services = session.services();
  RankSamples own{.readings = services.machine.device->read_sensors()};
  own.readings.insert(own.readings.end(), {{sustained_rate_metric, state.flops_per_second},
                                           {brief_rate_metric, state.brief_flops_per_second},
                                           {settling_metric, state.seconds},
                                           {settled_metric, state.has_settled ? 1.0 : 0.0}});
  const std::vector<std::string> all = services.world.all_gather(encode(own));
  session.record([&](Run& run) {
    for (int64_t rank = 0; rank < std::ssize(all); ++rank) {
      for (const Reading& reading : decode_samples(all[rank]).readings) {
        run.metrics.push_back(
            {.rank = rank, .name = reading.name, .value = reading.value, .text = reading.text});
      }
    }
  });
}

void measure_under_load(Session& session, const BenchmarkPlan& plan, const Case& gemm) {
  constexpr double most_settling_seconds = 30;
  const Session::Services& services = session.services();
  const Stopwatch elapsed;
  MeasureOptions options = plan.options;
  services.supervisor.begin("bringing the GPU to its sustained clock");
  std::unique_ptr<SteadyLoad> load;
  agree(services.world,
        [&] { load = std::make_unique<SteadyLoad>(gemm, *services.machine.device, options.limit_seconds); });
  const SteadyState state =
      load->settle(services.world, std::min(most_settling_seconds, options.limit_seconds / 4),
                   [&] { services.supervisor.note_progress(); });
  load->cover_gap();
  record_steady_state(state, session);
  options.rule.load = load.get();
  options.limit_seconds -= elapsed.seconds();
  session.measure(plan.cases, options);
  load->finish();
}

using RankFigures = std::map<std::string, double>;

/// Each rank's steady-state metrics by name, with the highest load rate seen before any of its rows.
std::map<int64_t, RankFigures> steady_figures(const Run& run) {
  std::map<int64_t, RankFigures> ranks;
  for (const MetricRecord& metric : run.metrics) {
    if (metric.name == load_rate_metric) {
      double& highest = ranks[metric.rank]["highest_load_flops_per_second"];
      highest = std::max(highest, metric.value);
    } else if (metric.measurement < 0) {
      ranks[metric.rank][metric.name] = metric.value;
    }
  }
  std::erase_if(ranks, [](const auto& rank) { return !rank.second.contains(sustained_rate_metric); });
  return ranks;
}

}  // namespace

void measure_at_sustained_clock(BenchmarkPlan& plan, DataType type, const DeviceInfo& device) {
  const Case gemm = load_case(type, device);
  for (Case& planned : plan.cases) {
    planned.record.key.timing_mode = in_step_timing;
    planned.memory_bytes = checked_sum({planned.memory_bytes, gemm.memory_bytes});
  }
  plan.measure = [gemm](Session& session, const BenchmarkPlan& own) {
    measure_under_load(session, own, gemm);
  };
}

std::string sustained_clock_text(const Run& run) {
  const std::map<int64_t, RankFigures> ranks = steady_figures(run);
  if (ranks.empty()) {
    return "";
  }
  const auto& [rank, slowest] = *std::ranges::min_element(
      ranks, {}, [](const auto& entry) { return entry.second.at(sustained_rate_metric); });
  std::string text = fmt::format(
      "\nTimes were taken under a GEMM load, which {} sustained at {} after {} (its peak was {}).\n",
      ranks.size() > 1 ? fmt::format("the slowest GPU (rank {})", rank) : "the GPU",
      format_rate(slowest.at(sustained_rate_metric), "FLOP/s"), format_seconds(slowest.at(settling_metric)),
      format_rate(slowest.at(brief_rate_metric), "FLOP/s"));
  const int64_t unsettled =
      std::ranges::count_if(ranks, [](const auto& entry) { return entry.second.at(settled_metric) == 0; });
  if (unsettled > 0) {
    text += fmt::format(
        "The rate of {} had not settled by then. Settling may use at most a quarter of --time-limit.\n",
        counted(unsettled, "GPU"));
  }
  return text;
}

void add_sustained_clocks(const Run& run, Json& document) {
  for (const auto& [rank, figures] : steady_figures(run)) {
    Json entry(figures);
    entry["rank"] = rank;
    entry[settled_metric] = figures.at(settled_metric) > 0;
    document["sustained"].push_back(std::move(entry));
  }
}

}  // namespace plumbline
