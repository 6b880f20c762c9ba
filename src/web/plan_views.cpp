#include "web/plan_views.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace plumbline::inline web {
namespace {

/// A longer timeline keeps each stage's start and end, and has one span for the steady state between them.
constexpr int64_t most_spans = 6000;
/// A step with more has no timeline.
constexpr int64_t most_traced_passes = 500'000;

int64_t spans_at_each_end(size_t stages) {
  return std::max<int64_t>(most_spans / 2 / static_cast<int64_t>(stages), 4);
}

TraceSpan steady_span(size_t stage, int64_t passes, double start_seconds, double end_seconds) {
  return {stage, fmt::format("{} more passes", passes), "steady", start_seconds, end_seconds - start_seconds};
}

Json timeline_json(const std::vector<TraceSpan>& spans) {
  Json timeline = Json::array();
  for (const TraceSpan& span : spans) {
    timeline.push_back({{"stage", span.track},
                        {"name", span.name},
                        {"category", span.category},
                        {"start_seconds", span.start_seconds},
                        {"seconds", span.seconds}});
  }
  return timeline;
}

/// Of the first plan.
Json replayed_timeline(const PlanResult& result) {
  if (result.estimated.pipeline.shape.action_count() > most_traced_passes) {
    return nullptr;
  }
  Trace trace = trace_of(result);
  std::vector<std::vector<TraceSpan>> stages(trace.tracks.size());
  for (TraceSpan& span : trace.spans) {
    stages[span.track].push_back(std::move(span));
  }
  const int64_t kept = spans_at_each_end(stages.size());
  std::vector<TraceSpan> spans;
  for (std::vector<TraceSpan>& own : stages) {
    if (const int64_t passes = std::ssize(own) - 2 * kept; passes > 1) {
      const TraceSpan& last = own[kept + passes - 1];
      own[kept] = steady_span(last.track, passes, own[kept].start_seconds, last.start_seconds + last.seconds);
      own.erase(own.begin() + kept + 1, own.end() - kept);
    }
    spans.insert(spans.end(), own.begin(), own.end());
  }
  return timeline_json(spans);
}

/// The mixed cost is that of micro-batches that each cross every stage once, for both of their passes.
void add_formula_views(const MixedCost& cost, Json& entry) {
  const int64_t count = cost.micro_batches;
  const int64_t kept = spans_at_each_end(cost.stages.size());
  std::vector<TraceSpan> spans;
  double crossing_seconds = 0;
  double slowest_seconds = 0;
  for (size_t stage = 0; stage < cost.stages.size(); ++stage) {
    const double seconds = cost.stages[stage].seconds;
    slowest_seconds = std::max(slowest_seconds, seconds);
    const auto start_of = [&](int64_t index) {
      return crossing_seconds + static_cast<double>(index) * slowest_seconds;
    };
    for (int64_t index = 0; index < count; ++index) {
      if (const int64_t last = count - kept - 1; index == kept && last > index) {
        spans.push_back(steady_span(stage, count - 2 * kept, start_of(index), start_of(last) + seconds));
        index = last;
      } else {
        spans.push_back({stage, fmt::format("micro-batch {}", index), "both", start_of(index), seconds});
      }
    }
    crossing_seconds += seconds;
  }
  const double fill_seconds = crossing_seconds - slowest_seconds;
  const double work_seconds = static_cast<double>(count) * slowest_seconds;
  const double update_seconds = std::max(cost.seconds - fill_seconds - work_seconds, 0.0);
  for (size_t stage = 0; stage < cost.stages.size(); ++stage) {
    spans.push_back({stage, "reduction and update", "update", fill_seconds + work_seconds, update_seconds});
  }
  entry["breakdown"] = {{"passes_seconds", work_seconds},
                        {"pipeline_idle_seconds", fill_seconds},
                        {"reduction_and_update_seconds", update_seconds}};
  entry["timeline"] = timeline_json(spans);
}

/// For a mixed cluster's plan that the search for one type found.
void add_replayed_views(const MixedSetting& setting, const ClusterPlan& plan, Json& entry) {
  const TypedCluster& own = setting.types[plan.stages.front().replicas.front().type];
  Estimator estimator(own.cluster, setting.runs);
  StepModel model(own.job, estimator, setting.framework);
  // GCC 12 destroys a nested aggregate twice if a later initialiser throws, so these are assigned.
  PlanResult result;
  result.problem.job = own.job;
  result.search.plans.push_back(predict_layout(model, *plan.layout));
  result.estimated = model.estimate(model.outline(*plan.layout));
  for (size_t part = 0; part < part_count; ++part) {
    entry["breakdown"][fmt::format("{}_seconds", to_string(static_cast<Part>(part)))] =
        result.search.plans.front().time.part_seconds.at(part);
  }
  entry["timeline"] = replayed_timeline(result);
}

void add_mixed_views(const ClusterResult& result, size_t index, Json& entry) {
  const ClusterPlan& plan = result.plans[index];
  if (plan.cost.stages.empty()) {
    add_replayed_views(result.setting, plan, entry);
  } else {
    add_formula_views(plan.cost, entry);
  }
}

/// All that the search chooses.
Json layout_options(const Job& job, const UniformLayout& layout) {
  Json options{{"gpus", layout.devices},
               {"global-batch-size", job.global_batch},
               {"micro-batch-size", layout.micro_batch}};
  const auto add_if = [&](bool applies, const char* name, Json value) {
    if (applies) {
      options[name] = std::move(value);
    }
  };
  const LayerSplit& split = layout.split;
  const Recompute& recompute = layout.recompute;
  const bool is_full = recompute.granularity == RecomputeGranularity::full;
  add_if(layout.tp > 1, "tp", layout.tp);
  add_if(layout.pp > 1, "pp", layout.pp);
  add_if(layout.cp > 1, "cp", layout.cp);
  add_if(layout.ep > 1, "ep", layout.ep);
  add_if(layout.expert_tp() != layout.tp, "etp", layout.expert_tp());
  add_if(split == LayerSplit() && layout.vpp > 1, "vpp", layout.vpp);
  add_if(split != LayerSplit(), "pipeline-model-parallel-layout", to_string(pattern_of(job, layout)));
  add_if(!layout.has_default_schedule(), "schedule", layout.schedule_name());
  add_if(layout.sharding != Sharding::optimizer, "zero-stage", static_cast<int>(layout.sharding));
  add_if(recompute != Recompute::none, "recompute-granularity", to_string(recompute.granularity));
  add_if(is_full, "recompute-method", to_string(recompute.method));
  add_if(is_full, "recompute-num-layers", recompute.layers);
  add_if(!is_full && recompute != Recompute::none, "recompute-modules", names_of(recompute.modules));
  return options;
}

void add_layout_options(const PlanResult& result, size_t index, Json& entry) {
  entry["layout_options"] = layout_options(result.problem.job, result.search.plans[index].layout);
}

}  // namespace

Json plan_document(const PlanAnswer& answer) {
  const Report report = to_report(answer);
  Json document = Json::parse(report.json);
  const auto* mixed = std::get_if<ClusterResult>(&answer.result);
  const auto* sizes = std::get_if<std::vector<SizedResult>>(&answer.result);
  if (!document.contains("plans")) {
    if (mixed != nullptr) {
      add_mixed_views(*mixed, 0, document);
    } else {
      document["timeline"] = replayed_timeline(*answer.uniform());
    }
  } else {
    for (size_t index = 0; index < document["plans"].size(); ++index) {
      Json& entry = document["plans"][index];
      if (mixed != nullptr) {
        add_mixed_views(*mixed, index, entry);
      } else if (sizes != nullptr) {
        const auto size = std::ranges::find(*sizes, entry["gpus"].get<int64_t>(), &SizedResult::devices);
        add_layout_options(size->result.value(), 0, entry);
      } else {
        add_layout_options(*answer.uniform(), index, entry);
      }
    }
  }
  document["text"] = report.text;
  return document;
}

}  // namespace plumbline::inline web
