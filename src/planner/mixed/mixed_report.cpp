#include <bit>
#include <nlohmann/json.hpp>

#include "core/json/json.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "planner/mixed/mixed.hpp"
#include "planner/mixed/mixed_notes.hpp"
#include "planner/plan/plan_report.hpp"

namespace plumbline::inline planner {
namespace {

/// "8 A100-40GB + 4 V100-16GB".
template <typename Count>
std::string gpus_text(const MixedSetting& setting, Count devices_of) {
  std::vector<std::string> parts;
  for (size_t type = 0; type < setting.types.size(); ++type) {
    if (const int64_t devices = devices_of(type); devices > 0) {
      parts.push_back(fmt::format("{} {}", devices, type_name(setting, type)));
    }
  }
  return join(parts, " + ");
}

std::string gpus_text(const MixedSetting& setting, const ClusterPlan& plan) {
  return gpus_text(setting, [&](size_t type) { return plan.devices_of(type); });
}

/// Returns an empty cell unless all replicas of all stages have the same value.
template <typename Figure>
Cell common(const ClusterPlan& plan, Figure figure) {
  const int64_t first = figure(plan.stages.front(), plan.stages.front().replicas.front());
  for (const MixedStage& stage : plan.stages) {
    if (std::ranges::any_of(stage.replicas,
                            [&](const Replicas& some) { return figure(stage, some) != first; })) {
      return {};
    }
  }
  return first;
}

Table plan_table(const ClusterResult& result, size_t count) {
  Table table{{{"rank", "#"},
               {"gpus"},
               {"gpu_types", "GPUs"},
               {"tp", "TP"},
               {"pp", "PP"},
               {"dp", "DP"},
               {"cp"},
               {"ep"},
               {"etp"},
               {"vpp"},
               {"micro_batch_size", "micro-batch"},
               {"micro_batches"},
               {"step_seconds", "step", Unit::seconds},
               {"tokens_per_second", "tokens/s", Unit::count},
               {"peak_bytes", "memory", Unit::bytes},
               {"fits"},
               {"megatron_can_express", "Megatron-LM"},
               {"training_days", "days"}}};
  const Job& job = result.setting.types.front().job;
  for (size_t index = 0; index < count; ++index) {
    const ClusterPlan& plan = result.plans[index];
    const UniformLayout layout = plan.layout.value_or(UniformLayout());
    const Cell tp = common(plan, [](const MixedStage& stage, const Replicas&) { return stage.tp; });
    const double tokens_per_second =
        static_cast<double>(job.global_batch) * static_cast<double>(job.sequence) / plan.cost.seconds;
    int64_t devices = 0;
    for (size_t type = 0; type < result.setting.types.size(); ++type) {
      devices += plan.devices_of(type);
    }
    table.rows.push_back(
        {static_cast<int64_t>(index + 1), devices, gpus_text(result.setting, plan), tp,
         std::ssize(plan.stages),
         common(plan, [](const MixedStage& stage, const Replicas&) { return stage.dp(); }), layout.cp,
         layout.ep, layout.etp ? Cell(*layout.etp) : tp, layout.vpp,
         common(plan, [](const MixedStage&, const Replicas& some) { return some.samples; }),
         plan.cost.micro_batches, plan.cost.seconds, tokens_per_second, plan.cost.peak_bytes, plan.cost.fits,
         plan.layout.has_value(),
         result.budget.tokens ? Cell(*result.budget.tokens / tokens_per_second / seconds_per_day) : Cell()});
  }
  return table;
}

/// A row for each kind of replica of each stage.
Table stage_table(const MixedSetting& setting, const ClusterPlan& plan) {
  Table table{{{"stage", "stage"},
               {"layers", "layers"},
               {"gpu", "GPU"},
               {"tp", "TP"},
               {"replicas", "replicas"},
               {"samples", "samples each"},
               {"recompute"},
               {"", "recompute"},
               {"stage_seconds", "micro-batch", Unit::seconds},
               {"in_flight", "in flight"},
               {"peak_bytes", "memory", Unit::bytes},
               {"device_memory_bytes", "GPU memory", Unit::bytes}}};
  for (size_t index = 0; index < plan.stages.size(); ++index) {
    const MixedStage& stage = plan.stages[index];
    const StageCost* cost = plan.cost.stages.empty() ? nullptr : &plan.cost.stages[index];
    for (size_t kind = 0; kind < stage.replicas.size(); ++kind) {
      const Replicas& some = stage.replicas[kind];
      table.rows.push_back({static_cast<int64_t>(index), stage.layers, type_name(setting, some.type),
                            stage.tp, some.count, some.samples, to_string(stage.recompute),
                            recompute_cell(stage.recompute), cost != nullptr ? Cell(cost->seconds) : Cell(),
                            cost != nullptr ? Cell(cost->in_flight) : Cell(),
                            cost != nullptr ? Cell(cost->peak_bytes[kind]) : Cell(),
                            setting.types[some.type].cluster.memory_bytes});
    }
  }
  return table;
}

/// Unless it is told otherwise, Megatron-LM fuses attention on the GPUs that can.
Job launched_job(const MixedSetting& setting, const ClusterPlan& plan) {
  Job job = setting.types.front().job;
  job.fused_attention = false;
  for (size_t type = 0; type < setting.types.size(); ++type) {
    job.fused_attention |= plan.devices_of(type) > 0 && setting.types[type].job.fused_attention;
  }
  return job;
}

Json plans_json(const ClusterResult& result, const Table& table) {
  Json plans = json_rows({table});
  for (size_t index = 0; index < plans.size(); ++index) {
    const ClusterPlan& plan = result.plans[index];
    plans[index]["stages"] = json_rows({stage_table(result.setting, plan)});
    const std::optional<std::string> obstacle = plan.layout ? result.translation.obstacle : plan.obstacle;
    plans[index].update(
        launch_json(launched_job(result.setting, plan), obstacle ? std::nullopt : plan.layout));
    plans[index]["megatron_obstacle"] = obstacle ? Json(*obstacle) : Json();
  }
  return plans;
}

template <typename Filter>
const ClusterPlan* best_where(const ClusterResult& result, Filter filter) {
  const auto found = std::ranges::find_if(result.plans, filter);
  return found == result.plans.end() ? nullptr : &*found;
}

const ClusterPlan* best_single(const ClusterResult& result) {
  return best_where(result, [](const ClusterPlan& plan) { return std::has_single_bit(plan.types()); });
}

const ClusterPlan* best_expressible(const ClusterResult& result) {
  return best_where(result, [](const ClusterPlan& plan) { return plan.layout.has_value(); });
}

double gap_of(const ClusterResult& result) {
  return 1 - result.lower_bound_seconds / result.plans.front().cost.seconds;
}

std::string verdict_text(const ClusterResult& result) {
  const MixedSetting& setting = result.setting;
  const ClusterPlan& best = result.plans.front();
  std::vector<std::string> lines;
  if (result.is_prediction) {
    return best.cost.fits ? "" : "It does not fit: a GPU lacks room for its tensors and its overhead.\n";
  }
  lines.push_back(result.is_proven
                      ? "Plan 1 is proven the fastest of those that the search covers, given the notes below."
                      : fmt::format("The time ran out. No plan takes under {}, a gap of {}; the comparisons "
                                    "below are of what was found.",
                                    format_seconds(result.lower_bound_seconds),
                                    format_percent(gap_of(result))));
  if (const ClusterPlan* single = best_single(result); setting.types.size() > 1) {
    lines.push_back(single == nullptr ? "It needs several types: no plan on one alone fits."
                    : single == &best
                        ? "Mixing gains nothing over the best single type."
                        : fmt::format("Mixing trains {} faster than the best single type ({}, {} a step).",
                                      format_percent(single->cost.seconds / best.cost.seconds - 1),
                                      gpus_text(setting, *single), format_seconds(single->cost.seconds)));
  }
  const std::string idle = gpus_text(
      setting, [&](size_t type) { return setting.types[type].cluster.devices - best.devices_of(type); });
  if (!idle.empty()) {
    lines.push_back(fmt::format("It leaves {} idle.", idle));
  }
  if (!best.layout) {
    lines.push_back(
        fmt::format("Megatron-LM cannot express it: {}.{}", best.obstacle,
                    best_expressible(result) == nullptr ? " No plan that it can express fits." : ""));
  }
  std::string text;
  for (const std::string& line : lines) {
    text += printable(line) + "\n";
  }
  return text;
}

std::string plans_text(const ClusterResult& result, const Table& table) {
  if (result.plans.empty()) {
    return "No plan fits these GPUs; add some, or relax the options that are held fixed.\n";
  }
  const ClusterPlan& best = result.plans.front();
  std::string text =
      fmt::format("{}\nPlan 1, in {}\n{}\n{}", to_text(table),
                  best.cost.micro_batches == 1 ? "1 micro-batch"
                                               : fmt::format("{} micro-batches", best.cost.micro_batches),
                  to_text(stage_table(result.setting, best)), verdict_text(result));
  if (const ClusterPlan* plan = best_expressible(result)) {
    if (plan != &best) {
      text += fmt::format("\nThe best plan that Megatron-LM can express takes {}\n{}",
                          format_seconds(plan->cost.seconds), to_text(stage_table(result.setting, *plan)));
    }
    if (plan->layout && plan->cost.stages.empty()) {
      text += fmt::format("\nThat plan comes from the search on a single GPU type: {}.\n",
                          layout_text(*plan->layout));
    }
    if (plan->layout && !result.translation.obstacle) {
      text += launch_text("that plan, with ranks in the order of those rows",
                          launched_job(result.setting, *plan), *plan->layout);
    }
  }
  return text;
}

Json search_json(const ClusterResult& result) {
  const Json plans = plans_json(result, plan_table(result, result.plans.size()));
  const auto entry_of = [&](const ClusterPlan* plan) {
    return plan == nullptr ? Json() : plans.at(plan - result.plans.data());
  };
  const ClusterPlan* single = best_single(result);
  return {{"optimal", result.fits() && result.is_proven},
          {"lower_bound_seconds", result.fits() ? Json(result.lower_bound_seconds) : Json()},
          {"gap", result.fits() ? Json(gap_of(result)) : Json()},
          {"gain_over_single_type",
           single == nullptr ? Json() : Json(single->cost.seconds / result.plans.front().cost.seconds - 1)},
          {"best_single_type", entry_of(single)},
          {"best_megatron_plan", entry_of(best_expressible(result))}};
}

}  // namespace

Report to_report(const ClusterResult& result, int64_t plan_count) {
  const MixedSetting& setting = result.setting;
  const Job& job = setting.types.front().job;
  const Table table = plan_table(result, std::min<size_t>(result.plans.size(), plan_count));
  Json document = result.is_prediction ? plans_json(result, table).front() : search_json(result);
  if (!result.is_prediction) {
    document["plans"] = plans_json(result, table);
  }
  document.update({{"model", job.model.name},
                   {"seq_length", job.sequence},
                   {"global_batch_size", job.global_batch},
                   {"data_type", to_string(job.precision)},
                   {"framework", setting.framework.name},
                   {"layer_profiles", setting.profiled_model ? Json(*setting.profiled_model) : Json()},
                   {"notes", result.notes},
                   {"untranslated", result.translation.untranslated}});
  std::string text = fmt::format("{}, sequence {}, global batch {}, {}, on\n", printable(job.model.name),
                                 job.sequence, job.global_batch, to_string(job.precision));
  for (size_t type = 0; type < setting.types.size(); ++type) {
    const Cluster& cluster = setting.types[type].cluster;
    text += fmt::format("  {}\n", summary(cluster));
    document["cluster"].push_back({{"gpu", type_name(setting, type)},
                                   {"gpus", cluster.devices},
                                   {"gpus_per_node", cluster.devices_per_node},
                                   {"device_memory_bytes", cluster.memory_bytes}});
  }
  text += "\n" + plans_text(result, table) + "\n";
  for (const std::string& note : result.notes) {
    text += wrapped(printable(note), 0) + "\n";
  }
  return {text, json_text(document), to_csv({table})};
}

}  // namespace plumbline::inline planner
