#include "acceptance/steadiness.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "acceptance/rates.hpp"
#include "acceptance/report.hpp"
#include "clusters.hpp"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// The share of its rate that a link between two ranks has at a time.
using Fault = std::function<double(int from, int to, double seconds)>;

/// A quarter of the rate for 2 s in every 6 s.
Fault flapping(const std::function<bool(int, int)>& is_hit) {
  return [is_hit](int from, int to, double seconds) {
    return is_hit(from, to) && std::fmod(seconds, 6) < 2 ? 0.25 : 1;
  };
}

double no_fault(int /*from*/, int /*to*/, double /*seconds*/) { return 1; }

/// A burn-in on a clock. Readings scatter by 3%, and a round lasts as long as its slowest link needs.
struct BurnIn {
  int nodes = 4;
  int rails = 1;
  double seconds = 70;
  /// The share of readings that lose up to 70%, each on its own.
  double noise = 0.01;
  /// The chance in each round that a host starts to lose 30% for a few rounds.
  double bursts = 0;
  unsigned seed = 1;

  /// What the counting finds. The retests' own findings are left out.
  plumbline::Run run(const Fault& fault) const {
    std::vector<std::vector<int>> hosts(nodes);
    for (int rank = 0; rank < nodes * rails; ++rank) {
      hosts[rank / rails].push_back(rank);
    }
    std::mt19937 random(seed);
    const auto uniform = [&] { return static_cast<double>(random()) / std::mt19937::max(); };
    const double start = 6 * uniform();
    double now = start;
    std::vector<double> busy_until(nodes);
    const RoundMeter meter = [&](const std::vector<RankPair>& pairs) {
      for (double& end : busy_until) {
        end = uniform() < bursts ? now + 2 * uniform() : end;
      }
      std::vector<LinkReading> readings;
      double slowest = 1;
      for (const auto [from, to] : pairs) {
        const bool is_busy = now < std::max(busy_until[from / rails], busy_until[to / rails]);
        const double share = fault(from, to, now) * (is_busy ? 0.7 : 1) * (0.97 + 0.06 * uniform()) *
                             (uniform() < noise ? 1 - 0.7 * uniform() : 1);
        readings.push_back({static_cast<float>(share)});
        slowest = std::min(slowest, share);
      }
      now += 0.4 / slowest;
      return readings;
    };
    const Standard standard{"link", "B/s", 0.1};
    plumbline::Run result{.ranks = ranks_of(nodes, rails)};
    Steadiness steadiness(standard, result.ranks);
    PairTest test(hosts, usual_partners(nodes, false));
    for (int sweep = 0; now < start + seconds || (now < start + seconds + 60 && steadiness.is_inconclusive());
         ++sweep) {
      test.sweep(meter, sweep);
      const std::vector<Link> swept = test.links();
      test.retest(standard, meter);
      steadiness.add_sweep(swept, test);
      // The other checks.
      now += 3 * uniform();
    }
    FindingLog log({});
    log.add(steadiness.findings());
    log.write_to(result);
    steadiness.write_counts(result);
    return result;
  }
};

/// Of so many seeds, those whose verdict and suspects are exactly these.
int runs_giving(const std::vector<std::string>& expected, BurnIn burn_in, const Fault& fault, int seeds) {
  int count = 0;
  for (burn_in.seed = 1; burn_in.seed <= static_cast<unsigned>(seeds); ++burn_in.seed) {
    count += verdict_of(burn_in.run(fault)) == expected ? 1 : 0;
  }
  testing::Test::RecordProperty(fmt::format("{}_nodes_noise_{}_bursts_{}_{}s_{}", burn_in.nodes,
                                            burn_in.noise, burn_in.bursts, burn_in.seconds, expected.back()),
                                fmt::format("{} of {}", count, seeds));
  return count;
}

TEST(Steadiness, AFlappingHostIsNamed) {
  const Fault sender = flapping([](int from, int) { return from == 1; });
  EXPECT_GE(runs_giving({"fail", "node n1"}, {}, sender, 200), 190);
  EXPECT_GE(runs_giving({"fail", "node n1"}, {.nodes = 32, .noise = 0.05}, sender, 20), 19);
  const Fault both_ways = flapping([](int from, int to) { return from == 2 || to == 2; });
  EXPECT_GE(runs_giving({"fail", "node n2"}, {.seconds = 120}, both_ways, 100), 95);
}

TEST(Steadiness, AFlappingPairRailOrSecondHostIsToldApart) {
  EXPECT_THAT(
      verdict_of(BurnIn{.seconds = 300}.run(flapping([](int from, int to) { return from == 3 && to == 1; }))),
      ElementsAre("fail", "link n3,n1"));
  EXPECT_THAT(verdict_of(BurnIn{.nodes = 8, .rails = 4, .seconds = 200}.run(
                  flapping([](int from, int) { return from == 9; }))),
              ElementsAre("fail", "device n2 mlx5_1"));
  EXPECT_THAT(verdict_of(BurnIn{.nodes = 16, .seconds = 200}.run(
                  flapping([](int from, int to) { return from == 3 || to == 11; }))),
              testing::UnorderedElementsAre("fail", "node n3", "node n11"));
}

TEST(Steadiness, AFlappingPairIsSeldomTakenForAHost) {
  const Fault pair = flapping([](int from, int to) { return from == 2 && to == 1; });
  EXPECT_GE(runs_giving({"fail", "link n2,n1"}, {.seconds = 300}, pair, 50), 45);
  EXPECT_GE(runs_giving({"fail", "link n2,n1"}, {.nodes = 3, .seconds = 300, .noise = 0}, pair, 20), 19);
}

TEST(Steadiness, FlappingWithoutHealthyPeersFailsAndNamesNoSuspect) {
  for (const int nodes : {2, 4}) {
    EXPECT_GE(
        runs_giving({"fail"}, {.nodes = nodes, .seconds = 200}, flapping([](int, int) { return true; }), 20),
        19);
  }
}

TEST(Steadiness, NoiseAloneFailsAtMostOneRunInAHundred) {
  int runs = 0;
  int passes = 0;
  for (const auto& [nodes, seeds] : {std::pair{2, 100}, {3, 100}, {4, 100}, {16, 20}}) {
    for (const auto& [noise, bursts] : {std::pair{0.01, 0.0}, {0.05, 0.0}, {0.15, 0.0}, {0.01, 0.02}}) {
      for (const double seconds : {70, 400}) {
        passes += runs_giving({"pass"}, {nodes, 1, seconds, noise, bursts}, no_fault, seeds);
        runs += seeds;
      }
    }
  }
  EXPECT_LE(runs - passes, runs / 100);
}

TEST(Steadiness, ASteadyHostIsLeftToTheRetests) {
  for (const double share : {0.91, 0.5}) {
    EXPECT_EQ(runs_giving(
                  {"pass"}, {.seconds = 600, .noise = 0},
                  [=](int from, int, double) { return from == 1 ? share : 1; }, 10),
              10);
  }
}

TEST(Steadiness, TheCountsAreThoseOfTheReadingsAndAreShown) {
  plumbline::Run run{.ranks = ranks_of(8, 2)};
  const Standard standard{"gemm", "FLOP/s", 0.1};
  Steadiness steadiness(standard, run.ranks);
  FindingLog log({});
  for (int cycle = 0; cycle < 18; ++cycle) {
    RateCheck trial(standard, RateScope::device, run.ranks);
    bool is_throttled = cycle % 3 == 0;
    do {
      std::vector<Rate> rates(run.ranks.size());
      for (int64_t rank = 0; rank < std::ssize(rates); ++rank) {
        rates[rank] = {.rank = rank, .value = rank == 5 && is_throttled ? 60.0 : 100.0};
      }
      trial.add_pass(rates);
      is_throttled = false;
    } while (trial.wants_retest());
    steadiness.add_pass(trial.first_readings());
    log.add(trial.findings());
    log.add(steadiness.findings());
    steadiness.write_counts(run);
  }
  log.write_to(run);
  EXPECT_THAT(verdict_of(run), ElementsAre("fail", "device n2 GPU-5"));
  EXPECT_THAT(run.suspects.front().reason, HasSubstr("6 of its 18 readings, against 0 of 126"));
  Json document;
  add_acceptance_json(run, document);
  EXPECT_EQ(document["slow_readings"], Json::parse(R"([{"host": "n2", "check": "gemm", "direction": null,
      "slow_readings": 6, "readings": 18, "slowest_share": 0.6}])"));
  EXPECT_THAT(acceptance_text(run), testing::ContainsRegex("n2 +gemm +6 +18 +60.0%"));
}

}  // namespace
}  // namespace plumbline
