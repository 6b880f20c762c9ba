#include "planner/mixed/mixed.hpp"

#include <bit>

#include "core/lists.hpp"
#include "core/text.hpp"
#include "model/mixed/mixed_search.hpp"
#include "model/search/choices.hpp"
#include "model/search/search.hpp"

namespace plumbline::inline planner {
namespace {

/// Returns the layout's stages, with no replicas yet.
std::vector<MixedStage> stages_of(const Job& job, const UniformLayout& layout) {
  std::vector<MixedStage> stages;
  int64_t first_layer = 0;
  for (const Stage& stage : to_stages(job, layout).stages) {
    stages.push_back({stage.tp, {}, stage.recompute, first_layer, stage.layers(), stages.empty()});
    first_layer += stage.layers();
  }
  stages.back().is_last = true;
  return stages;
}

std::string find_obstacle(const std::vector<MixedStage>& stages) {
  const auto differ = [&](auto figure) {
    return std::ranges::any_of(
        stages, [&](const MixedStage& stage) { return figure(stage) != figure(stages.front()); });
  };
  const auto is_uneven = [](const MixedStage& stage) {
    return std::ranges::any_of(
        stage.replicas, [&](const Replicas& some) { return some.samples != stage.replicas.front().samples; });
  };
  std::vector<std::string> obstacles;
  for (const auto& [applies, words] :
       {std::pair(differ(std::mem_fn(&MixedStage::tp)), "its stages differ in TP"),
        {differ(std::mem_fn(&MixedStage::dp)), "its stages differ in DP"},
        {differ(std::mem_fn(&MixedStage::recompute)), "its stages differ in recompute"},
        {std::ranges::any_of(stages, is_uneven), "its replicas take unequal shares"}}) {
    if (applies) {
      obstacles.emplace_back(words);
    }
  }
  return join(obstacles, "; ");
}

ClusterPlan plan_of(const MixedSetting& setting, const MixedProblem& problem,
                    std::vector<MixedStage> stages) {
  ClusterPlan plan{.cost = estimate_stages(problem, stages), .obstacle = find_obstacle(stages)};
  plan.stages = std::move(stages);
  if (!plan.obstacle.empty()) {
    return plan;
  }
  const MixedStage& first = plan.stages.front();
  UniformLayout layout = plain_layout(setting, first.tp, first.dp(), first.replicas.front().samples);
  layout.pp = std::ssize(plan.stages);
  layout.devices *= layout.pp;
  layout.recompute = first.recompute;
  if (layout.pp > 1) {
    PipelinePattern& pattern = layout.split.pattern.emplace();
    for (const MixedStage& stage : plan.stages) {
      pattern.layers.push_back(stage.layers);
    }
  }
  plan.obstacle = find_violation(setting.types.front().job, layout).value_or("");
  if (plan.obstacle.empty()) {
    plan.layout = std::move(layout);
  }
  return plan;
}

/// Returns the best plan of the single-type search, which also tries CP, EP, interleaving and sharding.
std::optional<ClusterPlan> uniform_plan(const MixedSetting& setting, size_t type) {
  const TypedCluster& own = setting.types[type];
  LayoutSpace space = setting.layouts;
  space.devices = own.cluster.devices;
  Estimator estimator(own.cluster, setting.runs);
  StepModel model(own.job, estimator, setting.framework);
  std::vector<Plan> plans;
  try {
    plans = search_plans(model, space, {}).plans;
  } catch (const InputError&) {
    // No layout uses exactly that many GPUs.
    return std::nullopt;
  }
  if (plans.empty()) {
    return std::nullopt;
  }
  const Plan& best = plans.front();
  ClusterPlan plan{stages_of(own.job, best.layout),
                   {best.time.seconds, own.job.global_batch / best.layout.dp() / best.layout.micro_batch,
                    best.memory.peak_bytes()},
                   best.layout};
  for (MixedStage& stage : plan.stages) {
    stage.replicas = {{type, best.layout.dp(), best.layout.micro_batch}};
  }
  return plan;
}

void refuse_unestimated(const MixedProblem& problem) {
  const int64_t samples = problem.replica_samples.value_or(1);
  if (problem.global_batch % samples != 0 || problem.pp > problem.layers) {
    throw InputError(
        "no plan is valid: the micro-batch must divide the global batch of {}, and PP be at most {}",
        problem.global_batch, problem.layers)
        .about({"micro-batch-size", "global-batch-size", "pp"});
  }
  for (size_t type = 0; type < problem.types.size(); ++type) {
    for (const int64_t tp : problem.tps) {
      if (tp <= problem.types[type].devices_per_node && problem.costs->layer_seconds(type, tp, samples)) {
        return;
      }
    }
  }
  throw InputError("no GPU type has both the nodes and the times for TP {} with a micro-batch of {}",
                   problem.tps.front(), samples)
      .about({"tp", "micro-batch-size"});
}

template <typename Filter>
double least_seconds(const std::vector<ClusterPlan>& plans, Filter counts) {
  double seconds = infinite_cost;
  for (const ClusterPlan& plan : plans) {
    seconds = counts(plan) ? std::min(seconds, plan.cost.seconds) : seconds;
  }
  return seconds;
}

/// Keeps the fastest plan, the fastest that Megatron-LM can express, and the fastest on each single type.
std::vector<ClusterPlan> best_of_each_kind(std::vector<ClusterPlan> plans) {
  std::ranges::stable_sort(plans, {}, [](const ClusterPlan& plan) { return plan.cost.seconds; });
  std::vector<ClusterPlan> kept;
  for (ClusterPlan& plan : plans) {
    const TypeSet types = plan.types();
    if (kept.empty() ||
        (plan.layout &&
         std::ranges::none_of(kept, [](const auto& other) { return other.layout.has_value(); })) ||
        (std::has_single_bit(types) &&
         std::ranges::none_of(kept, [&](const auto& other) { return other.types() == types; }))) {
      kept.push_back(std::move(plan));
    }
  }
  return kept;
}

ClusterResult start_result(ClusterRequest request) {
  ClusterResult result{.budget = request.plan.budget};
  result.setting = resolve_setting(std::move(request), result.notes);
  for (TypedCluster& type : result.setting.types) {
    std::vector<std::string> notes;
    const Translation own = translate(type.job, result.setting.framework, type.cluster.gpu, notes);
    result.translation = result.translation.obstacle ? result.translation : own;
    std::ranges::copy_if(notes, std::back_inserter(result.notes),
                         [&](const std::string& note) { return !contains(result.notes, note); });
  }
  return result;
}

}  // namespace

int64_t ClusterPlan::devices_of(size_t type) const {
  int64_t devices = 0;
  for (const MixedStage& stage : stages) {
    devices += stage.devices_of(type) * (layout ? layout->cp : 1);
  }
  return devices;
}

TypeSet ClusterPlan::types() const {
  TypeSet set = 0;
  for (const MixedStage& stage : stages) {
    set |= stage.types();
  }
  return set;
}

ClusterResult plan_cluster(ClusterRequest request, double time_limit_seconds) {
  const Stopwatch watch;
  if (request.plan.job.layouts.split != LayerSplit() || request.plan.job.layouts.keeps_even_split) {
    throw InputError(
        "the search over several GPU types chooses the split of the layers; estimate yours with `planner "
        "predict`");
  }
  ClusterResult result = start_result(std::move(request));
  const MixedSetting& setting = result.setting;
  check_launchable(setting.types.front().job);
  const MixedProblem problem = physical_problem(setting);
  refuse_unestimated(problem);
  std::vector<ClusterPlan> plans;
  result.is_proven = true;
  result.lower_bound_seconds = infinite_cost;
  // Each search has a share of the time that is left, and looks only for what beats its `rivals`.
  const auto search = [&](TypeSet types, bool is_even, double time_share, auto rivals) {
    MixedAnswer answer = search_mixed(
        problem,
        {types, is_even, (time_limit_seconds - watch.seconds()) * time_share, least_seconds(plans, rivals)});
    result.is_proven = result.is_proven && answer.is_proven;
    result.lower_bound_seconds = std::min(result.lower_bound_seconds, answer.lower_bound_seconds);
    if (!answer.stages.empty()) {
      plans.push_back(plan_of(setting, problem, std::move(answer.stages)));
    }
  };
  const size_t types = setting.types.size();
  for (size_t type = 0; type < types && !setting.profiled_model; ++type) {
    if (auto plan = uniform_plan(setting, type)) {
      plans.push_back(std::move(*plan));
    }
  }
  search(problem.all_types(), true, 0.5, [](const ClusterPlan& plan) { return plan.layout.has_value(); });
  search(problem.all_types(), false, 0.9, [](const ClusterPlan&) { return true; });
  for (size_t type = 0; type < types && types > 1; ++type) {
    search(only_type(type), false, 1 / static_cast<double>(types - type),
           [&](const ClusterPlan& plan) { return plan.types() == only_type(type); });
  }
  result.plans = best_of_each_kind(std::move(plans));
  if (!result.plans.empty()) {
    const double best_seconds = result.plans.front().cost.seconds;
    result.lower_bound_seconds =
        result.is_proven ? best_seconds : std::min(result.lower_bound_seconds, best_seconds);
  }
  return result;
}

ClusterPlan predict_placement(const MixedSetting& setting, const std::vector<size_t>& replica_types) {
  const Job& job = setting.types.front().job;
  const UniformLayout layout = given_layout(job, setting.layouts, setting.framework);
  if (const auto violation = find_violation(job, layout)) {
    throw InputError("{}", *violation).about(options_at_fault(job, layout));
  }
  if (layout.vpp > 1) {
    throw InputError("a plan over several GPU types cannot have interleaving; give one chunk for each stage")
        .about({"vpp"});
  }
  MixedProblem problem = physical_problem(setting);
  problem.recomputes = {layout.recompute};
  std::vector<MixedStage> stages = stages_of(job, layout);
  for (size_t index = 0; index < replica_types.size(); ++index) {
    const size_t type = replica_types[index];
    std::vector<Replicas>& replicas = stages.at(index / layout.dp()).replicas;
    if (const auto known = std::ranges::find(replicas, type, &Replicas::type); known != replicas.end()) {
      ++known->count;
    } else if (problem.costs->layer_seconds(type, layout.tp, layout.micro_batch)) {
      replicas.push_back({type, 1, layout.micro_batch});
    } else {
      throw InputError("the profiles have no times on {} for TP {} with a micro-batch of {}",
                       problem.types[type].name, layout.tp, layout.micro_batch)
          .about({"tp", "micro-batch-size"});
    }
  }
  return {stages, estimate_stages(problem, stages), layout};
}

ClusterResult predict_cluster(ClusterRequest request) {
  ClusterResult result = start_result(std::move(request));
  const int64_t tp = result.setting.layouts.tp.value_or(1);
  std::vector<size_t> replica_types;
  for (size_t type = 0; type < result.setting.types.size(); ++type) {
    const Cluster& cluster = result.setting.types[type].cluster;
    if (cluster.devices % tp != 0 || std::min(cluster.devices, cluster.devices_per_node) % tp != 0) {
      throw InputError("a TP group must lie in one node, and TP {} does not divide those of {}", tp,
                       summary(cluster))
          .about({"tp"});
    }
    replica_types.insert(replica_types.end(), cluster.devices / tp, type);
  }
  result.is_prediction = true;
  result.plans = {predict_placement(result.setting, replica_types)};
  return result;
}

}  // namespace plumbline::inline planner
