#include "model/search/search.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "core/clock.hpp"
#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "core/units.hpp"
#include "measured_rows.hpp"
#include "model/search/choices.hpp"
#include "model/search/conventions.hpp"
#include "model/search/family.hpp"
#include "model/search/leanest.hpp"
#include "model/search/splits.hpp"
#include "model/search/weighted_splits.hpp"
#include "random_problems.hpp"
#include "support/errors.hpp"
#include "support/megatron_job.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/layout/cuts.hpp"

namespace plumbline {
namespace {

using Splits = std::set<std::vector<int64_t>>;

Splits splits_of(int64_t layers, int64_t pp, int64_t vpp) {
  Splits splits;
  for_each_split(
      layers, pp, vpp, [](const SplitOutline&) { return true; },
      [&](const std::vector<int64_t>& chunks) { splits.insert(chunks); });
  return splits;
}

Splits weighted_splits_of(const std::vector<LayerGroup>& groups, int64_t pp, int64_t vpp) {
  Splits splits;
  for_each_weighted_split(
      groups, pp, vpp, [](const WeightedOutline&) { return true; },
      [&](const std::vector<int64_t>& chunks) { splits.insert(chunks); });
  return splits;
}

Splits weighted_splits_of(const std::vector<double>& weights, int64_t pp, int64_t vpp) {
  return weighted_splits_of(transformed(weights, [](double weight) { return LayerGroup{1, weight}; }), pp,
                            vpp);
}

/// With no bound: all degrees that the validator takes, with every sharding, recompute and split that is
/// searched.
class BruteForce {
 public:
  struct Estimated {
    std::pair<Shape, int64_t> degrees;
    double seconds;
    int64_t needed_bytes;
    Departures departures;
  };
  std::vector<Estimated> layouts;

  BruteForce(StepModel& model, const LayoutSpace& space)
      : model_(model),
        space_(space),
        choices_(model.job(), space, model.framework()),
        bounds_(model, choices_) {
    const int64_t devices = space.devices;
    const Job& job = model.job();
    for (const Recompute& recompute :
         std::vector(Choices(job, {.devices = devices}, model.framework()).recomputes())) {
      for (int64_t layers = 1; layers <= (recompute == Recompute::block(0) ? job.model.layers : 1);
           ++layers) {
        recomputes_.push_back(recompute == Recompute::block(0) ? Recompute::block(layers) : recompute);
      }
    }
    const int64_t expert_devices = job.model.experts.layers.empty() ? 1 : devices;
    for (const int64_t tp : divisors(devices)) {
      for (const int64_t cp : divisors(job.library->has_context_parallelism ? devices / tp : 1)) {
        for (const int64_t pp : divisors(devices / tp / cp)) {
          for (const int64_t ep : divisors(expert_devices)) {
            for (const int64_t etp : divisors(expert_devices / ep)) {
              add_degrees(
                  {.devices = devices,
                   .tp = tp,
                   .pp = pp,
                   .sequence_parallel = job.sequence % (tp * cp) == 0,
                   .cp = cp,
                   .ep = ep,
                   .etp = expert_devices > 1 ? std::optional(etp) : std::nullopt,
                   .context_exchange = with_library_defaults(job, space)
                                           .context_exchange.value_or(default_context_exchange(job.model))});
            }
          }
        }
      }
    }
  }

  std::vector<double> best_seconds(int64_t memory_bytes, size_t count) const {
    std::map<std::pair<Shape, int64_t>, double> best;
    for (const Estimated& layout : layouts) {
      if (layout.needed_bytes <= memory_bytes) {
        double& seconds = best.try_emplace(layout.degrees, layout.seconds).first->second;
        seconds = std::min(seconds, layout.seconds);
      }
    }
    std::vector<double> all;
    all.reserve(best.size());
    for (const auto& [degrees, seconds] : best) {
      all.push_back(seconds);
    }
    std::sort(all.begin(), all.end());
    all.resize(std::min(all.size(), count));
    return all;
  }

  /// The most conventional of the layouts that fit and take less than `seconds`, and its time.
  std::pair<Departures, double> most_conventional(int64_t memory_bytes, double seconds) const {
    std::vector<std::pair<Departures, double>> tied;
    for (const Estimated& layout : layouts) {
      if (layout.needed_bytes <= memory_bytes && layout.seconds < seconds) {
        tied.emplace_back(layout.departures, layout.seconds);
      }
    }
    return *std::min_element(tied.begin(), tied.end());
  }

 private:
  Departures departures_as_written(UniformLayout layout) const {
    layout.split = plainest_split(model_.job(), layout, pattern_of(model_.job(), layout).layers);
    return departures_of(model_.job(), model_.cluster(), layout);
  }

  void add_degrees(UniformLayout layout) {
    const Job& job = model_.job();
    for (const int64_t micro_batch : divisors(job.global_batch)) {
      layout.micro_batch = micro_batch;
      for (layout.vpp = 1; layout.vpp * layout.pp <= job.model.layers + 2; ++layout.vpp) {
        const Splits by_count = splits_of(job.model.layers, layout.pp, layout.vpp);
        for (const std::vector<int64_t>& chunks : by_count) {
          add_split(layout, chunks, recomputes_);
        }
        if (!contains(choices_.shapes(), shape_of(layout))) {
          continue;
        }
        for (const Recompute& recompute : recomputes_) {
          const std::vector<LayerGroup> groups =
              layer_groups(bounds_.layers(), accepted_cuts(job),
                           bounds_.described(shape_of(layout), sides_of(recompute).first));
          for (const std::vector<int64_t>& chunks : weighted_splits_of(groups, layout.pp, layout.vpp)) {
            if (!by_count.contains(chunks)) {
              add_split(layout, chunks, {recompute});
            }
          }
        }
      }
    }
  }

  void add_split(UniformLayout layout, const std::vector<int64_t>& chunks,
                 const std::vector<Recompute>& recomputes) {
    const Job& job = model_.job();
    layout.split.pattern = {chunks, job.mtp_layers, job.mtp_layers > 0 ? std::ssize(chunks) - 1 : 0};
    for (const Schedule* schedule : model_.framework().schedules) {
      layout.schedule = schedule;
      layout.sharding = choices_.strongest_sharding();
      if (!find_violation(job, layout) && (layout.pp > 1 || layout.has_default_schedule())) {
        add_variants(layout, recomputes);
      }
    }
  }

  std::vector<Sharding> shardings(int64_t pp) const {
    using enum Sharding;
    if (const std::vector<Sharding>& own = model_.framework().shardings; !own.empty()) {
      return pp > 1 ? std::vector{own.front()} : own;
    }
    return pp == 1 && model_.job().library->has_sharded_gradients
               ? std::vector{none, optimizer, gradients, weights}
               : std::vector{none, optimizer};
  }

  void add_variants(UniformLayout layout, const std::vector<Recompute>& recomputes) {
    for (const Sharding sharding : shardings(layout.pp)) {
      layout.sharding = sharding;
      for (const int64_t replicas : choices_.replica_counts(layout)) {
        layout.replicas = replicas;
        for (const Recompute& recompute : recomputes) {
          layout.recompute = recompute;
          set_switches(model_.job(), space_, model_.framework(), layout);
          if (!find_violation(model_.job(), layout)) {
            layouts.push_back({{shape_of(layout), layout.pp},
                               model_.estimate(model_.outline(layout)).seconds(),
                               size_layout(model_, layout).required_bytes,
                               departures_as_written(layout)});
          }
        }
      }
    }
  }

  StepModel& model_;
  LayoutSpace space_;
  Choices choices_;
  LowerBounds bounds_;
  std::vector<Recompute> recomputes_;
};

class RandomCase : public testing::TestWithParam<int> {};

TEST_P(RandomCase, PruningFindsWhatBruteForceFinds) {
  RandomProblems random(GetParam());
  Cluster cluster = random.cluster(random.one_of({4, 4, 6}));
  const bool has_engine = GetParam() >= 14;
  const Framework framework = random.framework(has_engine);
  Job job = has_engine ? random.pytorch_job(4, 12, framework)
                       : random.job(random.one_of({4, 5}), random.one_of({6, 12}), cluster, framework);
  if (GetParam() == 12 || GetParam() == 13) {
    random.make_hybrid(job);
  }
  const LayoutSpace space = random.space(job, cluster);
  Estimator any_memory(cluster, {});
  StepModel plain(job, any_memory, framework);
  BruteForce brute(plain, space);
  SCOPED_TRACE(fmt::format("{} on {}, under {}", summary(job.model), summary(cluster), framework.name));
  ASSERT_FALSE(brute.layouts.empty());
  std::ranges::sort(brute.layouts, {}, &BruteForce::Estimated::needed_bytes);

  for (const double share_that_fits : {0.0, 0.01, 0.05, 0.2, 0.5, 1.0}) {
    cluster.memory_bytes =
        brute.layouts[static_cast<size_t>(share_that_fits * static_cast<double>(brute.layouts.size() - 1))]
            .needed_bytes;
    Estimator estimator(cluster, {});
    StepModel searched(job, estimator, framework);
    std::vector<double> found_seconds;
    for (const Plan& plan : search_plans(searched, space, {4, forever_seconds}).plans) {
      found_seconds.push_back(plan.time.seconds);
      EXPECT_EQ(find_violation(job, *plan.layout), std::nullopt);
      EXPECT_TRUE(plan.fits);
      EXPECT_NEAR(std::accumulate(plan.time.part_seconds.begin(), plan.time.part_seconds.end(), 0.0),
                  plan.time.seconds, 1e-9);
    }
    EXPECT_THAT(found_seconds,
                testing::Pointwise(testing::DoubleNear(1e-7), brute.best_seconds(cluster.memory_bytes, 4)))
        << share_that_fits;

    // A wide tie has many rivals, and a short list drops most of them.
    constexpr double tie_share = 0.2;
    const SearchResult tied = search_plans(
        searched, space,
        {.plan_count = random.one_of({1, 4}), .seconds = forever_seconds, .tie_share = tie_share});
    const Plan& first = tied.plans.at(0);
    const std::pair<Departures, double> expected =
        brute.most_conventional(cluster.memory_bytes, found_seconds.at(0) * (1 + tie_share));
    EXPECT_EQ(departures_of(job, cluster, *first.layout), expected.first) << share_that_fits;
    EXPECT_NEAR(first.time.seconds, expected.second, 1e-7) << share_that_fits;
    EXPECT_NEAR(tied.fastest.value_or(first).time.seconds, found_seconds.at(0), 1e-7);
  }
}

INSTANTIATE_TEST_SUITE_P(Search, RandomCase, testing::Range(0, 22));

TEST(Splits, UpToThreeStagesEverySplitWithinTwiceAnEvenShareIsTried) {
  Splits expected;
  for (int64_t first = 0; first <= 8; ++first) {
    for (int64_t last = 0; last <= 8 && first + last < 11; ++last) {
      expected.insert({first, 11 - first - last, last});
    }
  }
  EXPECT_EQ(splits_of(11, 3, 1), expected);
  EXPECT_EQ(splits_of(11, 2, 1).size(), 12);
}

TEST(Splits, EachHoldsEveryLayerAndHasAnExpressionThatMegatronTakes) {
  Job job = under_megatron({load_model("gpt2"), 64, 60});
  for (job.model.layers = 3; job.model.layers < 40; job.model.layers += 3) {
    for (int64_t pp = 2; pp <= 6; ++pp) {
      for (int64_t vpp = 1; vpp <= 3 && pp * vpp <= job.model.layers + 2; ++vpp) {
        const Splits splits = splits_of(job.model.layers, pp, vpp);
        EXPECT_TRUE(job.model.layers % (pp * vpp) != 0 ||
                    splits.contains(std::vector(pp * vpp, job.model.layers / pp / vpp)));
        for (const std::vector<int64_t>& chunks : splits) {
          const UniformLayout layout{
              .devices = pp, .pp = pp, .vpp = vpp, .split = plainest_split(job, {.pp = pp}, chunks)};
          ASSERT_EQ(find_violation(job, layout), std::nullopt) << testing::PrintToString(chunks);
          ASSERT_EQ(pattern_of(job, layout).layers, chunks);
          ASSERT_TRUE(pp == 2 || chunks[1] >= least_inner_layers(job.model.layers, pp, vpp));
        }
      }
    }
  }
}

/// The least that the heaviest of `parts` parts can weigh, over all ways to cut the weights.
double least_heaviest_part(std::span<const double> weights, size_t parts) {
  if (parts == 1) {
    return std::accumulate(weights.begin(), weights.end(), 0.0);
  }
  double least = infinity;
  for (size_t first = 1; first + parts - 1 <= weights.size(); ++first) {
    least = std::min(least, std::max(least_heaviest_part(weights.first(first), 1),
                                     least_heaviest_part(weights.subspan(first), parts - 1)));
  }
  return least;
}

std::vector<double> chunk_weights(std::span<const double> weights, const std::vector<int64_t>& chunks) {
  std::vector<double> sums;
  for (const int64_t layers : chunks) {
    sums.push_back(least_heaviest_part(weights.first(layers), 1));
    weights = weights.subspan(layers);
  }
  return sums;
}

TEST(Splits, UnlikeLayersAreCutSoThatTheHeaviestInnerStageIsAsLightAsItCanBe) {
  RandomProblems random(1);
  for (int trial = 0; trial < 30; ++trial) {
    std::vector<double> weights(random.one_of({6, 11, 16}));
    std::ranges::generate(weights, [&] { return static_cast<double>(random.one_of({1, 2, 7, 20})); });
    const int64_t pp = random.one_of({4, 5, 6});
    const Splits splits = weighted_splits_of(weights, pp, 1);
    ASSERT_FALSE(splits.empty());
    for (const std::vector<int64_t>& chunks : splits) {
      ASSERT_EQ(std::accumulate(chunks.begin(), chunks.end(), int64_t{0}), std::ssize(weights));
      ASSERT_GT(*std::min_element(chunks.begin() + 1, chunks.end() - 1), 0);
      const std::vector<double> sums = chunk_weights(weights, chunks);
      EXPECT_EQ(
          *std::max_element(sums.begin() + 1, sums.end() - 1),
          least_heaviest_part({weights.begin() + chunks.front(), weights.end() - chunks.back()}, pp - 2));
    }
  }
}

TEST(Splits, InterleavedRanksOfUnlikeLayersComeOutMoreEvenThanByTheirCounts) {
  RandomProblems random(2);
  const auto least_heaviest_rank = [](const std::vector<double>& weights, const Splits& splits) {
    double least = infinity;
    for (const std::vector<int64_t>& chunks : splits) {
      EXPECT_EQ(std::accumulate(chunks.begin(), chunks.end(), int64_t{0}), std::ssize(weights));
      EXPECT_GT(*std::min_element(chunks.begin() + 1, chunks.end() - 1), 0);
      std::array<double, 8> ranks{};
      const std::vector<double> sums = chunk_weights(weights, chunks);
      for (size_t chunk = 0; chunk < sums.size(); ++chunk) {
        ranks.at(chunk % ranks.size()) += sums[chunk];
      }
      least = std::min(least, std::ranges::max(ranks));
    }
    return least * 8 / least_heaviest_part(weights, 1);
  };
  double by_count = 0;
  double by_weight = 0;
  constexpr int trials = 10;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<double> weights(96);
    std::ranges::generate(weights, [&] { return static_cast<double>(random.one_of({1, 1, 2, 5})); });
    by_count += least_heaviest_rank(weights, splits_of(96, 8, 2)) / trials;
    by_weight += least_heaviest_rank(weights, weighted_splits_of(weights, 8, 2)) / trials;
  }
  EXPECT_LT(by_weight - 1, (by_count - 1) / 2);
}

TEST(Splits, LayersThatShareAnIndexStayInOneChunk) {
  const Job job = under_megatron({load_model("glm-5.2"), 4096, 64, DataType::bf16});
  const LayerList layers(job.model);
  const std::vector<LayerGroup> groups =
      layer_groups(layers, accepted_cuts(job), std::vector<double>(layers.kinds().size(), 1));
  for (const auto& [pp, vpp] : {std::pair(4, 1), {8, 1}, {4, 4}}) {
    const Splits splits = weighted_splits_of(groups, pp, vpp);
    ASSERT_FALSE(splits.empty());
    for (const std::vector<int64_t>& chunks : splits) {
      ASSERT_EQ(std::accumulate(chunks.begin(), chunks.end(), int64_t{0}), 78);
      ASSERT_EQ(find_refused_cut(job, chunks), std::nullopt);
    }
  }
  // Layers 0 to 2, and then every fourth, have an indexer.
  EXPECT_THAT(find_refused_cut(job, {13, 13, 13, 13, 13, 13}).value_or(""),
              testing::HasSubstr(to_string(PipelinePattern{{14, 12, 12, 12, 16, 12}})));
}

struct OnH100 {
  explicit OnH100(const Job& job) : model(job, estimator, default_framework(true)) {}
  Estimator estimator{h100_cluster(), {}};
  StepModel model;
};

TEST(Search, WhatIsGivenIsHeldFixed) {
  OnH100 on(under_megatron({load_model("llama-3.1-8b"), 4096, 64, DataType::bf16}));
  const LayoutSpace space{.devices = 16,
                          .pp = 4,
                          .recompute = Recompute::block(2),
                          .sharding = Sharding::none,
                          .cp = 2,
                          .vpp = 2,
                          .keeps_even_split = true};
  const std::vector<Plan> plans = search_plans(on.model, space, {10}).plans;
  ASSERT_GT(plans.size(), 1);
  for (const Plan& plan : plans) {
    const UniformLayout& layout = *plan.layout;
    EXPECT_EQ(std::tuple(layout.pp, layout.cp, layout.vpp, layout.sharding, layout.recompute),
              std::tuple(4, 2, 2, Sharding::none, Recompute::block(2)));
    EXPECT_TRUE(layout.split == LayerSplit());
  }
}

TEST(Search, WithNoTimeItStillFindsAPlanAndSaysThatItStopped) {
  OnH100 on(under_megatron({load_model("llama-3.1-8b"), 4096, 64, DataType::bf16}));
  const SearchResult result = search_plans(on.model, {.devices = 16}, {.plan_count = 10, .seconds = 0});
  EXPECT_TRUE(result.ran_out_of_time);
  EXPECT_EQ(result.plans.size(), 1);
  EXPECT_GT(result.lower_bound_seconds, 0);
  EXPECT_LE(result.lower_bound_seconds,
            search_plans(on.model, {.devices = 16}, {1, forever_seconds}).plans.at(0).time.seconds);
}

TEST(Search, WithNoTimeForAFirstPlanItHasNoneAndProvesNothing) {
  OnH100 on(under_megatron({load_model("llama-3.1-8b"), 4096, 64, DataType::bf16}));
  const SearchResult result =
      search_plans(on.model, {.devices = 16}, {.seconds = 0, .first_plan_seconds = 0});
  EXPECT_TRUE(result.ran_out_of_time);
  EXPECT_TRUE(result.plans.empty());
  EXPECT_EQ(result.lower_bound_seconds, 0);
}

TEST(Search, ASpaceWithNoValidLayoutNamesTheRule) {
  OnH100 on(under_megatron({load_model("llama-3.1-8b"), 4096, 32, DataType::bf16}));
  EXPECT_THAT(error_message([&] { search_plans(on.model, {.devices = 1472, .tp = 8, .pp = 8}, {1}); }),
              testing::HasSubstr("DP 23"));
  EXPECT_THAT(error_message([&] { search_plans(on.model, {.devices = 8, .pp = 3}, {1}); }),
              testing::HasSubstr("PP 3 does not divide"));
  EXPECT_THAT(error_message([&] { search_plans(on.model, {.devices = 8, .ep = 2}, {1}); }),
              testing::HasSubstr("needs experts"));
}

TEST(Search, TheFewestDevicesFitAndNoFewerWholeNodesDo) {
  OnH100 on(under_megatron({load_model("llama-3.1-70b"), 8192, 240, DataType::bf16}));
  const int64_t fewest = fewest_devices(on.model, {.devices = 8}).value().layout.devices;
  for (int64_t devices = 8; devices <= fewest; devices += 8) {
    EXPECT_EQ(search_plans(on.model, {.devices = devices}, {1}).plans.empty(), devices < fewest) << devices;
  }
  EXPECT_GT(leanest_layout(on.model, {.devices = 8}).value().needed_bytes(),
            18 * parameter_count(on.model.job().model) / 8);
  EXPECT_FALSE(fewest_devices(on.model, {.devices = 8, .tp = 1, .pp = 1, .sharding = Sharding::optimizer}));
}

}  // namespace
}  // namespace plumbline
