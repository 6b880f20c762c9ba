#include "clusterbench/commands.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "clusterbench/candidate_layouts.hpp"
#include "clusterbench/needed_cases.hpp"
#include "clusterbench/rounds.hpp"
#include "clusterbench/sustained_clock.hpp"
#include "core/cli/table.hpp"
#include "core/text.hpp"
#include "model/cluster.hpp"
#include "profile/keys.hpp"
#include "profile/results/results.hpp"
#include "workload/job_document.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline clusterbench {
namespace {

constexpr double default_limit_seconds = 600;

/// Summarises each kind of operation in one line, since a profile has hundreds of rows.
Table overview(const Run& run) {
  struct Kind {
    int64_t shapes = 0;
    double flops_per_second = not_measured;
    double bytes_per_second = not_measured;
  };
  std::map<std::pair<std::string, std::string>, Kind> kinds;
  for (const Measurement& row : run.measurements) {
    if (is_usable(row)) {
      const bool is_collective = row.family == family::collective;
      Kind& kind = kinds[{row.family, is_collective || row.flops > 0 ? row.key.operation : "element-wise"}];
      ++kind.shapes;
      double& best = row.flops > 0 ? kind.flops_per_second : kind.bytes_per_second;
      const double bandwidth = is_collective ? row.bus_bytes_per_second() : row.bytes_per_second();
      best = std::fmax(best, row.flops > 0 ? row.flops_per_second() : bandwidth);
    }
  }
  Table table{{{"operation", "operation"},
               {"shapes", "shapes"},
               {"flops_per_second", "best compute", Unit::flops_per_second},
               {"bytes_per_second", "best bandwidth", Unit::bytes_per_second}}};
  for (const auto& [name, kind] : kinds) {
    table.rows.push_back({name.second, kind.shapes, kind.flops_per_second, kind.bytes_per_second});
  }
  return table;
}

std::string profile_text(const Run& run, const Job& job, int64_t layouts, int64_t needed) {
  const auto measured = std::ranges::count_if(run.measurements, is_usable);
  std::string text =
      fmt::format("{}\n{}, sequence {}, global batch {}, {}\nMeasured {} of the {} that {} {}.\n\n{}",
                  describe_ranks(run.ranks), summary(job.model), job.sequence, job.global_batch,
                  to_string(job.precision), std::min<int64_t>(measured, needed), counted(needed, "operation"),
                  counted(layouts, "layout"), layouts == 1 ? "needs" : "need", to_text(overview(run)));
  const auto failed = std::ranges::find_if_not(run.measurements, is_usable);
  if (failed != run.measurements.end()) {
    text += fmt::format("\nThe first operation without a time is {} {} ({}: {}).\n", failed->name,
                        failed->key.shape, failed->status, failed->detail);
  }
  return text + sustained_clock_text(run) +
         "\n`planner --profiles FILE.h5` ranks the layouts, and `planner show FILE.h5` lists every time.\n";
}

BenchmarkPlan plan_profile(const Arguments& arguments, const Machine& machine) {
  JobRequest request = read_job_request(arguments);
  std::vector<std::string> notes;
  const Cluster target =
      resized(measured_cluster(machine.ranks), request.devices, request.devices_per_node, notes);
  request.layouts.devices = target.devices;
  // Every schedule runs the same operations.
  request.layouts.schedule.reset();

  Job job = job_on(target, request);
  if (arguments.has("cut-to-fit")) {
    const Architecture whole = job.model;
    job = cut_to_fit(job, request.layouts, target, machine.trainable_memory_bytes);
    if (job.model.layers < whole.layers) {
      notes.push_back(fmt::format("only {} of the {} layers of {} fit, and plans from this run are for those",
                                  job.model.layers, whole.layers, printable(whole.name)));
    }
  }

  const std::vector<UniformLayout> layouts = layouts_to_measure(job, request.layouts, target);
  NeededCases needs = needed_cases(job, layouts, target, machine.ranks, machine.planned_device);
  const double limit_seconds = arguments.seconds("time-limit").value_or(default_limit_seconds);
  BenchmarkPlan plan{
      .cases = std::move(needs.cases),
      .options = {{.limit_seconds = target.is_gpu ? 0.25 : 0.03},
                  limit_seconds > 0 ? limit_seconds : forever_seconds},
      .documents = {{job_document_name, to_document({job, target.devices, target.devices_per_node})}},
      .warnings = std::move(notes)};
  plan.options.shard = arguments.toggle("shard").value_or(
      target.is_gpu || measured_cluster(machine.ranks).devices_per_node == 1);
  if (target.is_gpu) {
    measure_at_sustained_clock(plan, job.tensor_type(), machine.planned_device);
  } else {
    plan.measure = measure_in_rounds;
  }
  plan.amend_report = [job, layout_count = std::ssize(layouts), needed = std::ssize(plan.cases)](
                          const Run& run, Report& report, Json& document) {
    report.text = profile_text(run, job, layout_count, needed);
    document["layers"] = job.model.layers;
    add_sustained_clocks(run, document);
  };
  if (needs.approximated_collectives > 0) {
    plan.warnings.push_back(
        fmt::format("{} of the job need more ranks or nodes than were launched; the planner will "
                    "estimate those that it can",
                    counted(needs.approximated_collectives, "collective")));
  }
  return plan;
}

}  // namespace

Benchmark profile_command() {
  std::vector<Option> options = job_options();
  options.push_back({"time-limit", OptionKind::value, "SECONDS",
                     "Skip the operations that do not fit in this time; 0 is no limit (default: 600)"});
  options.push_back(
      {.name = "cut-to-fit", .help = "Keep only as many of the model's layers as the devices can train"});
  options.push_back(
      {.name = "shard",
       .help = "Divide the kernels among the devices (default, unless CPU ranks share a host)"});
  options.push_back({.name = "no-shard", .help = "Run each kernel on all devices at once"});
  return {
      {.name = "clusterbench profile",
       .summary = "Measures every kernel and collective that the planner needs for a model (default: gpt2). "
                  "Each shape is measured once, starting with the most promising layouts. To check a "
                  "cluster's health, see `clusterbench accept --help`.",
       .options = std::move(options),
       .examples = {"mpirun -n 2 clusterbench profile --model gpt2",
                    "srun -N 2 clusterbench profile --model llama-3.1-8b --gpus 64 --global-batch-size 512"}},
      plan_profile};
}

}  // namespace plumbline::inline clusterbench
