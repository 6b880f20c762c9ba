// Which of several runs gives an operation's time.

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "core/units.hpp"
#include "measured_rows.hpp"
#include "planner/inputs/profile_runs.hpp"

namespace plumbline {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr GroupPlacement two_nodes{16, 2};

/// all_gather at a fixed rate, from `first_bytes` up in four steps of 4.
Run sweep_run(const std::string& id, double bytes_per_second, int64_t first_bytes = 16 * mebibyte) {
  Run run{.id = id, .program = "commsbench", .state = "complete", .ranks = {{"own", "gpu"}}};
  for (int64_t bytes = first_bytes; bytes <= 256 * first_bytes; bytes *= 4) {
    run.measurements.push_back(h100_row(CollectiveKind::all_gather, bytes, two_nodes,
                                        static_cast<double>(bytes) / bytes_per_second));
  }
  return run;
}

Run as_log(Run run) {
  run.origin = "imported";
  run.source = run.id + ".log";
  return run;
}

Estimator estimator_from(std::vector<Run> runs) {
  Cluster cluster = h100_cluster();
  cluster.hosts = {"own"};
  sort_by_trust(runs);
  return {cluster, runs};
}

double rate_at(Estimator& estimator, int64_t bytes) {
  return static_cast<double>(bytes) /
         estimator.estimate(sized(CollectiveKind::all_gather, bytes), two_nodes).second.seconds;
}

TEST(RunChoice, ANewerRunWinsUnlessItIsUnfinishedOrFromElsewhere) {
  auto older = sweep_run("older", 100e9);
  auto newer = sweep_run("newer", 10e9);
  older.started = "2026-01-01";
  newer.started = "2026-01-02";
  auto cancelled = newer;
  cancelled.state = "interrupted";
  auto elsewhere = newer;
  elsewhere.ranks.front().host = "other";
  for (const auto& [second, rate] :
       {std::pair{newer, 10e9}, {cancelled, 100e9}, {elsewhere, 100e9}, {as_log(newer), 100e9}}) {
    Estimator estimator = estimator_from({older, second});
    EXPECT_DOUBLE_EQ(rate_at(estimator, gibibyte), rate);
    ASSERT_THAT(estimator.conflicts(),
                ElementsAre(AllOf(HasSubstr("run older"), HasSubstr("run newer"), HasSubstr("10.0 times"))));
    EXPECT_DOUBLE_EQ(rate_at(estimator.rival(0), gibibyte), 110e9 - rate);
  }
}

TEST(RunChoice, AnUnfinishedRunThatAgreesSuppliesWhatTheOthersLack) {
  auto cancelled = sweep_run("cancelled", 90e9, 64 * mebibyte);
  cancelled.state = "running";
  Estimator estimator = estimator_from({sweep_run("whole", 100e9), cancelled});
  EXPECT_DOUBLE_EQ(rate_at(estimator, gibibyte), 100e9);
  EXPECT_DOUBLE_EQ(rate_at(estimator, 16 * gibibyte), 90e9);
  EXPECT_THAT(estimator.conflicts(), IsEmpty());
}

TEST(RunChoice, ALogWithNoKeyInCommonDoesNotOutrankLogsThatAgree) {
  const auto one = as_log(sweep_run("one", 100e9));
  auto other = as_log(sweep_run("other", 101e9));
  other.measurements.front().time.median_seconds *= 1.03;
  Estimator estimator = estimator_from({one, other, as_log(sweep_run("slow", 3e9, 32 * mebibyte))});
  EXPECT_NEAR(rate_at(estimator, gibibyte), 100e9, 2e9);
}

TEST(RunChoice, ASlowRunDoesNotSlipInUnderOtherSizesTypesOrTimings) {
  const auto good = as_log(sweep_run("good", 100e9));
  const auto changed = [](std::string MeasurementKey::* field, const char* value, int64_t first_bytes) {
    auto run = as_log(sweep_run("slow", 3e9, first_bytes));
    for (Measurement& row : run.measurements) {
      row.key.*field = value;
    }
    return run;
  };
  for (const auto& slow : {changed(&MeasurementKey::variant, "", 48 * mebibyte),
                           changed(&MeasurementKey::variant, "", 64 * mebibyte),
                           changed(&MeasurementKey::variant, "in_place", 64 * mebibyte),
                           changed(&MeasurementKey::data_type, "bf16", 64 * mebibyte),
                           changed(&MeasurementKey::timing_mode, "queued", 64 * mebibyte)}) {
    Estimator estimator = estimator_from({good, slow});
    ASSERT_THAT(estimator.conflicts(), ElementsAre(HasSubstr("slower in run slow from slow.log")));
    for (const int64_t bytes : {192 * mebibyte, gibibyte, 16 * gibibyte}) {
      EXPECT_NEAR(rate_at(estimator, bytes), 100e9, 5e9);
      EXPECT_NEAR(rate_at(estimator.rival(0), bytes), 3e9, 0.15e9);
    }
  }
}

TEST(RunChoice, AGpusTimeAsInAStepComesFirst) {
  auto in_step = sweep_run("in step", 50e9);
  in_step.state = "interrupted";
  for (Measurement& row : in_step.measurements) {
    row.key.timing_mode = in_step_timing;
  }
  Estimator estimator = estimator_from({in_step, sweep_run("alone", 100e9)});
  EXPECT_DOUBLE_EQ(rate_at(estimator, gibibyte), 50e9);
  EXPECT_THAT(estimator.conflicts(), IsEmpty());
}

TEST(RunChoice, InAnyOrderOfImportTheMedianLogIsUsedAndTheExtremesAreRivals) {
  std::mt19937 random(19);
  for (int round = 0; round < 12; ++round) {
    std::vector<double> rates{1e9};
    for (int more = 1 + round % 3; more > 0; --more) {
      rates.push_back(rates.back() * std::uniform_real_distribution(1.5, 10.0)(random));
    }
    std::vector<plumbline::Run> logs;
    logs.reserve(rates.size());
    for (const double rate : rates) {
      logs.push_back(as_log(sweep_run(std::to_string(random()), rate)));
    }
    std::ranges::sort(logs, {}, &plumbline::Run::id);
    const std::vector<std::string> conflicts = estimator_from(logs).conflicts();
    do {
      for (size_t index = 0; index < logs.size(); ++index) {
        logs[index].started = fmt::format("2026-01-0{}", index + 1);
      }
      Estimator estimator = estimator_from(logs);
      std::vector<double> covered{rate_at(estimator, gibibyte)};
      EXPECT_DOUBLE_EQ(covered.front(), rates[rates.size() / 2]);
      ASSERT_EQ(estimator.conflicts(), conflicts);
      for (size_t index = 0; index < conflicts.size(); ++index) {
        covered.push_back(rate_at(estimator.rival(index), gibibyte));
      }
      EXPECT_DOUBLE_EQ(std::ranges::min(covered), rates.front());
      EXPECT_DOUBLE_EQ(std::ranges::max(covered), rates.back());
    } while (std::ranges::next_permutation(logs, {}, &plumbline::Run::id).found);
  }
}

}  // namespace
}  // namespace plumbline
