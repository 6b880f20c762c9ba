#include <algorithm>
#include <cmath>

#include "core/units.hpp"
#include "planner/plan/plan_report.hpp"

namespace plumbline::inline planner {
namespace {

std::vector<Column> plan_columns() {
  return {{"rank", "#"},
          {"gpus", "GPUs"},
          {"tp", "TP"},
          {"pp", "PP"},
          {"dp", "DP"},
          {"cp", "CP"},
          {"ep", "EP"},
          {"etp", "ETP"},
          {"vpp", "VPP"},
          {"micro_batch_size", "micro-batch"},
          {"recompute"},
          {"", "recompute"},
          {"zero_stage", "ZeRO"},
          {"pipeline_layout"},
          {"sequence_parallel"},
          {"distributed_optimizer"},
          {"step_seconds", "step", Unit::seconds},
          {"step_low_seconds"},
          {"step_high_seconds"},
          {"tokens_per_second", "tokens/s", Unit::count},
          {"mfu", "MFU", Unit::share},
          {"peak_bytes", "memory", Unit::bytes},
          {"overhead_bytes"},
          {"headroom_bytes", "headroom", Unit::bytes},
          {"fits"},
          {"measured_share", "measured", Unit::share},
          {"estimated_share"},
          {"catalogue_share"},
          {"training_seconds"},
          {"training_days", "days"},
          {"cost", "cost", Unit::count},
          {"schedule", "schedule"}};
}

std::vector<Cell> plan_row(int64_t rank, const PlanResult& result, const Plan& plan) {
  const Job& job = result.problem.job;
  const Cluster& cluster = result.problem.cluster;
  const UniformLayout& layout = plan.layout;
  const auto devices = static_cast<double>(layout.devices);
  const auto share_from = [&](Source source) {
    return plan.time.source_shares.at(static_cast<size_t>(source));
  };
  const Budget& budget = result.budget;
  const double training_seconds = budget.tokens.value_or(0) / result.tokens_per_second(plan);
  const double cost =
      training_seconds / seconds_per_hour * devices * budget.price_per_device_hour.value_or(0);
  return {rank,
          layout.devices,
          layout.tp,
          layout.pp,
          layout.dp(),
          layout.cp,
          layout.ep,
          !job.model.has_experts() ? layout.tp : layout.expert_tp(),
          layout.vpp,
          layout.micro_batch,
          to_string(layout.recompute),
          recompute_cell(layout.recompute),
          static_cast<int64_t>(layout.sharding),
          to_string(pattern_of(job, layout)),
          layout.sequence_parallel && layout.tp > 1,
          layout.sharding != Sharding::none,
          plan.time.seconds,
          plan.time.low_seconds,
          plan.time.high_seconds,
          result.tokens_per_second(plan),
          result.peak_flops_per_second
              ? Cell(result.model_flops / plan.time.seconds / devices / *result.peak_flops_per_second)
              : Cell(),
          plan.memory.peak_bytes(),
          plan.overhead_bytes,
          cluster.memory_bytes - plan.needed_bytes(),
          plan.required_bytes <= cluster.memory_bytes,
          share_from(Source::measured),
          share_from(Source::estimated),
          share_from(Source::catalogue),
          budget.tokens ? Cell(training_seconds) : Cell(),
          budget.tokens ? Cell(training_seconds / seconds_per_day) : Cell(),
          budget.price_per_device_hour ? Cell(cost) : Cell(),
          layout.schedule_name()};
}

void hide_if_all(Table& table, std::string_view key, const Cell& value) {
  const auto column = std::ranges::find(table.columns, key, &Column::key);
  if (std::ranges::all_of(table.rows,
                          [&](const auto& row) { return row[column - table.columns.begin()] == value; })) {
    column->heading.clear();
  }
}

}  // namespace

Table plan_table(const std::vector<std::pair<const PlanResult*, const Plan*>>& plans) {
  Table table{plan_columns()};
  for (const auto& [result, plan] : plans) {
    table.rows.push_back(plan_row(std::ssize(table.rows) + 1, *result, *plan));
  }
  for (const char* key : {"cp", "ep", "vpp", "zero_stage"}) {
    hide_if_all(table, key, int64_t{1});
  }
  hide_if_all(table, "measured_share", 0.0);
  if (std::ranges::all_of(plans,
                          [](const auto& entry) { return entry.second->layout.has_default_schedule(); })) {
    std::ranges::find(table.columns, "schedule", &Column::key)->heading.clear();
  }
  if (plans.empty() || !plans.front().first->problem.job.model.has_experts()) {
    std::ranges::find(table.columns, "etp", &Column::key)->heading.clear();
  }
  return table;
}

Table plan_table(const PlanResult& result) {
  std::vector<std::pair<const PlanResult*, const Plan*>> plans;
  plans.reserve(result.search.plans.size());
  for (const Plan& plan : result.search.plans) {
    plans.emplace_back(&result, &plan);
  }
  Table table = plan_table(plans);
  hide_if_all(table, "gpus", result.problem.cluster.devices);
  return table;
}

}  // namespace plumbline::inline planner
