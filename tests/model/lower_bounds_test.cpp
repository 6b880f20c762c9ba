#include "model/search/lower_bounds.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "model/search/family.hpp"
#include "model/search/search.hpp"
#include "model/search/splits.hpp"
#include "model/search/weighted_splits.hpp"
#include "random_problems.hpp"
#include "workload/layout/cuts.hpp"

namespace plumbline {
namespace {

using SplitList = std::vector<std::vector<int64_t>>;

SplitList splits_by_count(const Job& job, const UniformLayout& layout) {
  SplitList splits;
  for_each_split(
      job.model.layers, layout.pp, layout.vpp, [](const SplitOutline&) { return true; },
      [&](const std::vector<int64_t>& chunks) { splits.push_back(chunks); });
  return splits;
}

SplitList splits_by_weight(
    const Job& job, LowerBounds& bounds, const UniformLayout& layout,
    const std::function<bool(const WeightedOutline&)>& wanted = [](const WeightedOutline&) { return true; }) {
  const ModelBound plain = bounds.described(shape_of(layout), sides_of(layout.recompute).first);
  SplitList splits;
  for_each_weighted_split(layer_groups(bounds.layers(), accepted_cuts(job), plain), layout.pp, layout.vpp,
                          wanted, [&](const std::vector<int64_t>& chunks) { splits.push_back(chunks); });
  return splits;
}

/// One of the layouts that the search chooses among, unless the choice breaks a rule.
std::optional<UniformLayout> random_choice(const Job& job, const Choices& choices, LowerBounds& bounds,
                                           RandomProblems& random) {
  const Shape shape = random.among(choices.shapes());
  const int64_t pp = random.among(choices.pps(shape));
  UniformLayout layout = choices.layout(shape, pp, random.among(choices.shardings(shape, pp)));
  layout.schedule = random.among(choices.schedules(pp));
  layout.vpp = random.one_in(2) ? choices.vpps(layout).front() : random.among(choices.vpps(layout));
  layout.recompute = random.among(choices.recomputes());
  if (layout.recompute == Recompute::block(0)) {
    layout.recompute.layers = random.one_of({1, 2, 3});
  }
  SplitList splits = splits_by_count(job, layout);
  append_range(splits, splits_by_weight(job, bounds, layout));
  if (splits.empty()) {
    return std::nullopt;
  }
  layout.split = plainest_split(job, layout, random.among(splits));
  choices.set_switches(layout);
  return find_violation(job, layout) ? std::nullopt : std::optional(layout);
}

/// With exactly the time and the memory that the layout is estimated to take, no bound may rule it out.
void expect_no_bound_above_the_estimate(StepModel& model, LowerBounds& bounds, const UniformLayout& layout) {
  const Job worst = model.cluster().margin.at_its_worst(model.job());
  const Step step = model.outline(layout);
  const EstimatedStep estimated = model.estimate(step);
  const double seconds = estimated.seconds() * (1 + 1e-9);
  const StageMemory fullest = std::ranges::max(
      step_memory(worst, outline_step(worst, step.layout, model.blocks())), {}, &StageMemory::peak_bytes);
  const double bytes = static_cast<double>(fullest.peak_bytes()) * (1 + 1e-9);
  const Shape shape = shape_of(layout);
  EXPECT_LE(estimated.lower_bound_seconds(), seconds);
  EXPECT_LE(bounds.step_seconds(shape, bounds.rough_seconds(shape, bytes)), seconds);

  const auto [plain, saving] = sides_of(layout.recompute);
  const std::vector<int64_t> chunks = pattern_of(model.job(), layout).layers;
  const int64_t recomputed = layout.recompute.method == RecomputeMethod::block ? layout.recompute.layers : 0;
  for (const auto bound_of : {&LowerBounds::sketched, &LowerBounds::described}) {
    SCOPED_TRACE(bound_of == &LowerBounds::sketched ? "sketched" : "described");
    EXPECT_LE(bounds.step_seconds(shape, bounds.total_seconds((bounds.*bound_of)(shape, Recompute::none))),
              seconds);
    Family family{layout, step.micro_batches, bytes};
    family.set_bounds(bounds, (bounds.*bound_of)(shape, plain), (bounds.*bound_of)(shape, saving));
    const double allowed = bounds.seconds_before_update(layout, step.micro_batches, family.plain, seconds) /
                           estimated.straggler_factor;
    const double passes_seconds =
        static_cast<double>(2 * step.micro_batches * layout.vpp) * model.constants().pass_seconds;
    EXPECT_TRUE(family.may_end_by(allowed - passes_seconds, bounds,
                                  contains(splits_by_count(model.job(), layout), chunks)
                                      ? least_inner_layers(bounds.layers().size(), layout.pp, layout.vpp)
                                      : 1));
    SplitBounds split(family, model.empty_pipeline(step, placements_of(step.layout, model.cluster())),
                      bounds.layers());
    EXPECT_LE(split.least_seconds(chunks, recomputed), allowed);
    EXPECT_TRUE(split.may_fit(chunks, recomputed));
    for (int64_t rank = 0; rank < layout.pp && step.pipeline().is_round_robin(); ++rank) {
      EXPECT_TRUE(split.may_hold(rank, step.layout.stages[rank].layers(), allowed)) << rank;
    }
    const auto is_light = [&](const WeightedOutline& outline) {
      return !step.pipeline().is_round_robin() || family.may_end_by(allowed - split.empty_seconds(), outline);
    };
    EXPECT_EQ(contains(splits_by_weight(model.job(), bounds, layout, is_light), chunks),
              contains(splits_by_weight(model.job(), bounds, layout), chunks));
  }
}

/// Returns how many layouts were checked.
int check_random_layouts(unsigned seed, const std::function<void(Job&, RandomProblems&)>& change,
                         bool has_engine = false) {
  RandomProblems random(seed);
  const Cluster cluster = random.cluster(random.one_of({4, 12, 16, 64}));
  const Framework framework = random.framework(has_engine);
  const int64_t layers = random.one_of({4, 7, 12, 24});
  const int64_t batch = cluster.devices * random.one_of({1, 4, 12});
  Job job = has_engine ? random.pytorch_job(layers, batch, framework)
                       : random.job(layers, batch, cluster, framework);
  change(job, random);
  const LayoutSpace space = random.space(job, cluster);
  Estimator estimator(cluster, {});
  StepModel model(job, estimator, framework);
  const Choices choices(job, space, framework);
  LowerBounds bounds(model, choices);
  int checked = 0;
  for (int trial = 0; trial < 8 && !choices.shapes().empty(); ++trial) {
    if (const auto layout = random_choice(job, choices, bounds, random)) {
      SCOPED_TRACE(fmt::format("seed {}: {} on {}, under {}: {}", seed, summary(job.model), summary(cluster),
                               framework.name, layout_text(*layout)));
      expect_no_bound_above_the_estimate(model, bounds, *layout);
      ++checked;
    }
  }
  return checked;
}

TEST(LowerBounds, NoneExceedsTheEstimateOnRandomArchitecturesSchedulesAndTopologies) {
  int checked = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    checked += check_random_layouts(seed, [](Job&, RandomProblems&) {});
  }
  EXPECT_GT(checked, 600);
}

TEST(LowerBounds, NoneExceedsTheEstimateUnderFsdpAndDeepSpeed) {
  int checked = 0;
  for (unsigned seed = 0; seed < 60; ++seed) {
    checked += check_random_layouts(seed, [](Job&, RandomProblems&) {}, true);
  }
  EXPECT_GT(checked, 100);
}

TEST(LowerBounds, NoneExceedsTheEstimateWithImagesOrGemma4sLayers) {
  const auto change = [](Job& job, RandomProblems& random) {
    if (random.one_in(2)) {
      job.model = random.one_in(2)
                      ? load_model("gemma-4-26b-a4b", {"num_hidden_layers=7"})
                      : load_model("gemma-4-e2b", {"num_hidden_layers=10", "num_kv_shared_layers=4"});
      job.routing_imbalance = 1;
    }
    random.add_images(job);
  };
  int checked = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    checked += check_random_layouts(seed, change);
  }
  EXPECT_GT(checked, 90);
}

TEST(LowerBounds, NoneExceedsTheEstimateOnRandomHybrids) {
  int checked = 0;
  for (unsigned seed = 0; seed < 50; ++seed) {
    checked += check_random_layouts(seed, [](Job& job, RandomProblems& random) { random.make_hybrid(job); });
  }
  EXPECT_GT(checked, 150);
}

}  // namespace
}  // namespace plumbline
