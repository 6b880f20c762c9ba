#include <gmock/gmock.h>

#include "core/units.hpp"
#include "measured_rows.hpp"
#include "support/errors.hpp"

namespace plumbline {
namespace {

using testing::HasSubstr;

TEST(Estimates, TheNewestCleanMatchWins) {
  Measurement wrong = kernel_row(square(64), 3);
  wrong.status = status::wrong_data;
  Measurement crowded = kernel_row(square(64), 4);
  crowded.oversubscribed = true;
  Estimator estimator(cpu_cluster(),
                      {{.id = "old", .measurements = {kernel_row(square(64), 1)}},
                       {.id = "new", .measurements = {kernel_row(square(64), 2)}},
                       {.id = "newest",
                        .measurements = {wrong, crowded, kernel_row(square(64), 5, 1, "other chip"),
                                         kernel_row(square(64), 0), kernel_row(square(64), not_measured)}}});
  const Estimate estimate = estimator.estimate(square(64)).second;
  EXPECT_EQ(estimate.seconds, 2);
  EXPECT_EQ(estimate.source, Source::measured);
  EXPECT_EQ(estimate.run, "new");
}

TEST(Estimates, AnUnmeasuredShapeIsScaledFromTheNearestAndSaysSo) {
  Estimator estimator = estimator_of({kernel_row(square(64), 1), kernel_row(square(1024), 1000)});
  const Estimate estimate = estimator.estimate(square(128)).second;
  // Between the rates of the two rows, and nearer the first.
  EXPECT_GT(estimate.seconds, 4);
  EXPECT_LT(estimate.seconds, 8);
  EXPECT_FALSE(estimate.extrapolated);
  EXPECT_EQ(estimate.command, "gemmbench -b 1 -m 128 -n 128 -k 128 --dtype fp32 --layout nn");
  EXPECT_EQ(estimate.source, Source::estimated);
  EXPECT_THAT(estimate.basis, HasSubstr("rows=64"));
}

TEST(Estimates, ATimeOnTwoThreadsIsNotATimeOnOne) {
  const Estimate estimate = estimator_of({kernel_row(square(64), 1, 2)}).estimate(square(64)).second;
  EXPECT_NEAR(estimate.seconds, 2, 1e-9);
  EXPECT_EQ(estimate.source, Source::estimated);
}

TEST(Estimates, ABackwardKernelFollowsItsForwardOne) {
  const Attention attention{.heads = {1, 128, 4, 4, 16, 16}};
  EXPECT_NEAR(estimator_of({kernel_row(attention, 2), kernel_row(square(128), 77)})
                  .estimate(backward_of(attention))
                  .second.seconds,
              4.5, 0.5);
}

TEST(Estimates, GemmsNeverEstimateMemoryBoundKernels) {
  EXPECT_THAT(error_message([] { estimator_of({kernel_row(square(64), 1)}).estimate(Clear{1000}); }),
              HasSubstr("no element-wise kernel"));
}

TEST(Estimates, ACurveIsFollowedEvenWhereItFalls) {
  Estimator estimator = estimator_of({reduce_row(mebibyte, {4, 1}, 9), reduce_row(4 * mebibyte, {4, 1}, 4)});
  const auto estimate = [&](int64_t bytes) {
    return estimator.estimate(sized(CollectiveKind::all_reduce, bytes), {4, 1}).second;
  };
  EXPECT_NEAR(estimate(2 * mebibyte).seconds, 6, 1e-9);
  EXPECT_DOUBLE_EQ(estimate(8 * mebibyte).seconds, 8);
  EXPECT_DOUBLE_EQ(estimate(64 * kibibyte).seconds, 9);
  EXPECT_THAT(estimate(64 * kibibyte).basis, HasSubstr("extrapolated"));
}

TEST(Estimates, AnIdealRingIsExtendedExactly) {
  constexpr double link_bytes_per_second = 1e9;
  std::vector<Measurement> rows;
  for (int64_t bytes = kibibyte; bytes <= gibibyte; bytes *= 4) {
    rows.push_back(reduce_row(bytes, {2, 2}, static_cast<double>(bytes) / link_bytes_per_second));
  }
  Estimator estimator = estimator_of(rows);
  EXPECT_NEAR(estimator.estimate(sized(CollectiveKind::all_reduce, 16'000'000), {16, 16}).second.seconds,
              0.030, 1e-9);
  EXPECT_NEAR(estimator.estimate(sized(CollectiveKind::all_gather, 16'000'000), {4, 4}).second.seconds, 0.012,
              1e-9);
  EXPECT_NEAR(estimator.estimate(sized(CollectiveKind::pt2pt, 16'000'000), {2, 2}).second.seconds, 0.016,
              1e-9);
}

TEST(Estimates, ATinyAllReduceGrowsWithTheLogarithmOfTheRanks) {
  const Collective tiny = sized(CollectiveKind::all_reduce, 4);
  EXPECT_NEAR(estimator_of({reduce_row(4, {4, 4}, 1)}).estimate(tiny, {1024, 1024}).second.seconds, 5, 1e-3);
  EXPECT_LT(Estimator(catalogue_cluster(*find_catalogue_device("H100")), {})
                .estimate(tiny, {16384, 2048})
                .second.seconds,
            1e-3);
}

TEST(Estimates, LatencyScaledUpToALargeMessageCarriesAWarning) {
  EXPECT_THAT(estimator_of({reduce_row(8, {2, 1}, 1e-6)})
                  .estimate(sized(CollectiveKind::all_reduce, gibibyte), {2, 1})
                  .second.caveat,
              HasSubstr("far smaller"));
}

TEST(Estimates, SharedMemoryNeverEstimatesTheNetwork) {
  Estimator estimator = estimator_of({reduce_row(mebibyte, {2, 1}, 1)});
  EXPECT_THAT(error_message([&] { estimator.estimate(sized(CollectiveKind::all_reduce, mebibyte), {2, 2}); }),
              HasSubstr("between nodes"));
}

TEST(Estimates, TheCatalogueNeverBeatsTheDataSheet) {
  for (const GpuSpec& device : device_catalogue()) {
    Estimator estimator(catalogue_cluster(device), {});
    const Estimate gemm_time =
        estimator.estimate(Gemm{DataType::fp16, DataType::fp16, 1, 8192, 8192, 8192}).second;
    const double peak_seconds = 2.0 * 8192 * 8192 * 8192 / device.half_flops_per_second;
    EXPECT_EQ(gemm_time.source, Source::catalogue);
    EXPECT_GT(gemm_time.seconds, peak_seconds) << device.name;
    EXPECT_LT(gemm_time.seconds, 3.5 * peak_seconds) << device.name;
  }
}

TEST(Estimates, OneRankOnEachNodeGetsOneNic) {
  Estimator estimator(catalogue_cluster(*find_catalogue_device("h100 80gb")), {});
  const Collective gradients = sized(CollectiveKind::all_reduce, 8 * gibibyte);
  const double spread_seconds = estimator.estimate(gradients, {8, 8}).second.seconds;
  EXPECT_NEAR(spread_seconds, 1.75 * 8 * gibibyte / 45e9, 2e-3);
  EXPECT_LT(estimator.estimate(gradients, {8, 1}).second.seconds, spread_seconds / 7);
}

TEST(Estimates, ATinyMeasurementDoesNotOutweighTheCatalogue) {
  Cluster cluster = catalogue_cluster(*find_catalogue_device("H100"));
  Estimator estimator = estimator_of({kernel_row(square(32), 1e-5, 0, cluster.device)}, cluster);
  EXPECT_EQ(estimator.estimate(square(8192)).second.source, Source::catalogue);
  EXPECT_EQ(estimator.estimate(square(64)).second.source, Source::estimated);
}

Measurement changed(Measurement row, const std::string& variant,
                    const std::string& timing_mode = "isolated") {
  row.key.variant = variant;
  row.key.timing_mode = timing_mode;
  return row;
}

TEST(Estimates, APlainIsolatedSumIsPreferredToOtherCalls) {
  const auto row = [](double seconds) { return reduce_row(mebibyte, {4, 1}, seconds); };
  std::vector<Measurement> rows{changed(row(4), "mpi"), changed(row(3), "max"), changed(row(2), "", "queued"),
                                row(1)};
  for (const double seconds : {1, 2, 3, 4}) {
    const Estimate estimate =
        estimator_of(rows).estimate(sized(CollectiveKind::all_reduce, 2 * mebibyte), {4, 1}).second;
    EXPECT_DOUBLE_EQ(estimate.seconds, 2 * seconds);
    EXPECT_EQ(estimate.caveat.empty(), seconds < 4);
    rows.pop_back();
  }
}

TEST(Estimates, AQueuedTimeIsAnEstimateEvenAtItsOwnSize) {
  Estimator estimator = estimator_of({changed(reduce_row(mebibyte, {4, 1}, 3), "", "queued")});
  const Estimate estimate = estimator.estimate(sized(CollectiveKind::all_reduce, mebibyte), {4, 1}).second;
  EXPECT_DOUBLE_EQ(estimate.seconds, 3);
  EXPECT_EQ(estimate.source, Source::estimated);
}

TEST(Estimates, ADeviceMatchesUnderAnyOfItsNamesAndOurOwnRunBeatsALog) {
  Estimator estimator(
      h100_cluster(),
      {{.id = "ours", .measurements = {kernel_row(square(64), 1, 0, "NVIDIA H100 80GB HBM3")}},
       {.id = "log", .origin = "imported", .measurements = {kernel_row(square(64), 2, 0, "H100")}},
       {.id = "other", .measurements = {kernel_row(square(64), 3, 0, "NVIDIA H100 PCIe")}}});
  EXPECT_EQ(estimator.estimate(square(64)).second.run, "ours");
  EXPECT_EQ(device_identity("A100-SXM4-40GB"), "A100-40GB");
}

TEST(Estimates, ACurveOfLargeSizesDoesNotSetTheLatency) {
  Estimator estimator =
      estimator_of({h100_row(CollectiveKind::all_reduce, 8 * gibibyte, {8, 1}, 0.032)}, h100_cluster());
  EXPECT_LT(estimator.estimate(sized(CollectiveKind::all_reduce, 4), {8, 1}).second.seconds, 2e-4);
  EXPECT_NEAR(estimator.estimate(sized(CollectiveKind::all_reduce, gibibyte), {8, 1}).second.seconds, 0.004,
              2e-4);
}

TEST(Estimates, OnlyACurveThatReachedItsBandwidthIsExtendedFar) {
  const auto estimate = [](double last_seconds) {
    return estimator_of({h100_row(CollectiveKind::all_gather, 16 * mebibyte, {16, 2}, 1),
                         h100_row(CollectiveKind::all_gather, 32 * mebibyte, {16, 2}, last_seconds)},
                        h100_cluster())
        .estimate(sized(CollectiveKind::all_gather, 32 * gibibyte), {16, 2})
        .second;
  };
  EXPECT_DOUBLE_EQ(estimate(2).seconds, 2048);
  EXPECT_EQ(estimate(1.2).source, Source::catalogue);
}

TEST(Estimates, AllReduceOnTwoNodesIsTheLastResortForMoreNodes) {
  const Measurement reduce = h100_row(CollectiveKind::all_reduce, gibibyte, {16, 2}, 1);
  const Measurement gather = h100_row(CollectiveKind::all_gather, gibibyte, {16, 2}, 1);
  const Collective wanted = sized(CollectiveKind::all_reduce, 4 * gibibyte);
  EXPECT_THAT(estimator_of({reduce}, h100_cluster()).estimate(wanted, {64, 8}).second.caveat,
              HasSubstr("two nodes"));
  EXPECT_THAT(estimator_of({reduce, gather}, h100_cluster()).estimate(wanted, {64, 8}).second.basis,
              HasSubstr("all_gather"));
}

TEST(Estimates, AnAlignedFp16GemmEstimatesBf16AndAMisalignedOneDoesNot) {
  const auto gemm_of = [](DataType type, int64_t inner) { return Gemm{type, type, 1, 4096, 4096, inner}; };
  const auto estimate = [&](int64_t inner) {
    return estimator_of({kernel_row(gemm_of(DataType::fp16, inner), 1, 0, "H100")}, h100_cluster())
        .estimate(gemm_of(DataType::bf16, 4096))
        .second;
  };
  EXPECT_NEAR(estimate(4096).seconds, 1, 1e-9);
  EXPECT_EQ(estimate(4096).source, Source::estimated);
  EXPECT_EQ(estimate(4097).source, Source::catalogue);
}

}  // namespace
}  // namespace plumbline
