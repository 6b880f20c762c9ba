#include "harness/sampling.hpp"

#include <gmock/gmock.h>

#include <cmath>

#include "harness/launch/agreement.hpp"
#include "support/errors.hpp"
#include "support/ranks.hpp"

namespace plumbline {
namespace {

using testing::Each;

/// Work that is its own clock, so that every time is known exactly.
class ScriptedWork : public TimedWork, public Timer {
 public:
  void run() override { now_seconds_ += calls++ == 0 ? first_call_seconds : call_seconds; }
  bool needs_set_up() const override { return set_up_seconds > 0; }
  void set_up() override { now_seconds_ += set_up_seconds; }
  std::optional<std::string> find_error() override {
    now_seconds_ += 1000;
    return "checked after " + std::to_string(calls);
  }

  bool may_be_batched() const override { return is_batchable && !needs_set_up(); }
  void refill(int64_t round) override { rounds.push_back(round); }
  std::vector<double> phase_seconds() override { return {call_seconds / 4, static_cast<double>(calls)}; }

  void start(Stream&) override { start_seconds_ = now_seconds_; }
  void stop(Stream&) override { stop_seconds_ = now_seconds_; }
  double elapsed_seconds() override { return stop_seconds_ - start_seconds_; }
  double shortest_interval_seconds() const override { return 1; }

  RankSamples sampled(const SamplingRule& rule) {
    const TestRank rank;
    return sample(*this, rule, {test_world(), *rank.stream, *this, [] {}});
  }

  double first_call_seconds = 512;
  double call_seconds = 2;
  double set_up_seconds = 0;
  bool is_batchable = true;
  int64_t calls = 0;
  std::vector<int64_t> rounds;

 private:
  double now_seconds_ = 0;
  double start_seconds_ = 0;
  double stop_seconds_ = 0;
};

TEST(Sampling, OnlyTheWorkItselfIsTimed) {
  ScriptedWork work;
  work.set_up_seconds = 64;
  const RankSamples samples = work.sampled({.fixed_samples = 25, .fixed_warm_up_calls = 7});
  EXPECT_EQ(samples.seconds, std::vector(25, 2.0));
  EXPECT_EQ(work.calls, 32);
  EXPECT_EQ(samples.error, "checked after 1");
  EXPECT_EQ(samples.stop_reason, "fixed_count");
}

TEST(Sampling, QueuedCallsAreOneSampleEvenWhereIsolatedOnesAreNeverBatched) {
  ScriptedWork work;
  work.call_seconds = 0.125;
  work.is_batchable = false;
  EXPECT_EQ(work.sampled({.fixed_samples = 3, .fixed_warm_up_calls = 2}).calls_per_sample, 1);
  work.calls = 0;
  const RankSamples samples =
      work.sampled({.fixed_samples = 1, .fixed_warm_up_calls = 2, .queued_calls = 20});
  EXPECT_EQ(samples.seconds, std::vector{0.125});
  EXPECT_EQ(work.calls, 22);
}

TEST(Sampling, LaterChecksAreUntimedAndEachHasNewData) {
  ScriptedWork work;
  const RankSamples samples = work.sampled({.fixed_samples = 3, .fixed_warm_up_calls = 1, .later_checks = 2});
  EXPECT_EQ(samples.seconds, std::vector(3, 2.0));
  EXPECT_THAT(work.rounds, testing::ElementsAre(1, 2));
  EXPECT_EQ(work.calls, 6);
}

TEST(Sampling, EachSamplesPhasesReachRankZero) {
  ScriptedWork work;
  const RankSamples samples =
      decode_samples(encode(work.sampled({.fixed_samples = 3, .fixed_warm_up_calls = 1})));
  EXPECT_EQ(samples.seconds, std::vector(3, 2.0));
  EXPECT_THAT(samples.phase_seconds, testing::ElementsAre(std::vector(3, 0.5), std::vector{2.0, 3.0, 4.0}));
}

TEST(Sampling, WorkTooShortForTheClockIsBatched) {
  ScriptedWork work;
  work.call_seconds = 0.125;
  const RankSamples samples = work.sampled({.fixed_samples = 3, .fixed_warm_up_calls = 4});
  EXPECT_EQ(samples.calls_per_sample, 8);
  EXPECT_THAT(samples.seconds, Each(0.125));
}

TEST(Sampling, RanksOfUnlikeSpeedMakeTheSameCalls) {
  ScriptedWork work;
  work.first_call_seconds = work.call_seconds = std::ldexp(1, -6 - 2 * test_world().rank());
  const RankSamples samples = work.sampled({});
  EXPECT_EQ(samples.stop_reason, "converged");
  EXPECT_THAT(samples.seconds, Each(work.call_seconds));
  EXPECT_THAT(test_world().all_gather(std::to_string(work.calls)), Each(std::to_string(work.calls)));
}

TEST(Sampling, EachStopHasItsReason) {
  const SamplingRule rule;
  std::vector<double> noisy(50);
  for (size_t index = 0; index < noisy.size(); ++index) {
    noisy[index] = static_cast<double>(1 + index);
  }
  EXPECT_EQ(stop_reason(rule, std::vector(9, 1.0), 0.5), std::nullopt);
  EXPECT_EQ(stop_reason(rule, std::vector(10, 1.0), 0.001), std::nullopt);
  EXPECT_EQ(stop_reason(rule, std::vector(10, 1.0), 0.5), "converged");
  EXPECT_EQ(stop_reason(rule, noisy, 0.5), std::nullopt);
  EXPECT_EQ(stop_reason(rule, noisy, 1), "time_limit");
  EXPECT_EQ(stop_reason(rule, {5, 5}, 10), std::nullopt);
  EXPECT_EQ(stop_reason({.deadline_seconds = 4}, {5}, 5), "time_limit");
  EXPECT_EQ(stop_reason({.limit_samples = 50}, noisy, 0.5), "sample_limit");
}

TEST(Agreement, OneRanksFailureIsEveryRanks) {
  HostGroup& world = test_world();
  const auto fail_on_last = [&] {
    if (world.rank() == world.size() - 1) {
      throw InputError("no such file");
    }
  };
  EXPECT_THAT(error_message<AgreedError>([&] { agree(world, fail_on_last); }),
              testing::EndsWith("no such file"));
}

}  // namespace
}  // namespace plumbline
