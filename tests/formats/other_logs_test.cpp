#include <gmock/gmock.h>

#include "logs.hpp"
#include "support/errors.hpp"

namespace plumbline {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr const char* osu_allgather = R"(# OSU MPI-CUDA Allgather Latency Test v7.4
# Datatype: MPI_CHAR.
# Size       Avg Latency(us)   Min Latency(us)   Max Latency(us)  Iterations   Validation
1024                   20.00             18.00             25.00        1000         Pass
2048                   30.00             28.00             35.00        1000         Fail
)";

TEST(OsuLogs, ARanksShareBecomesTheWholeBuffer) {
  for (const char* prefix : {"", "0: ", "[1,0]<stdout>:", "2026-03-01 10:00:07 "}) {
    const LogRun log = read_first(with_prefix(osu_allgather, prefix), {.ranks = 8, .nodes = 2});
    ASSERT_EQ(log.run.measurements.size(), 2) << prefix;
    EXPECT_EQ(log.run.measurements[1].status, status::wrong_data);
    const Measurement& row = log.run.measurements[0];
    EXPECT_EQ(row.key,
              (MeasurementKey{"all_gather", "bytes=8192", "uint8", "mpi", "", 0, "isolated", {8, 2}}));
    EXPECT_DOUBLE_EQ(row.time.median_seconds, 20e-6);
    EXPECT_DOUBLE_EQ(log.run.metrics.at(1).value, 25e-6);
    EXPECT_EQ(log.left_out.at(0).line, 5);
  }
  EXPECT_THAT(error_message([] { read_all(osu_allgather); }), HasSubstr("--ranks"));
}

TEST(OsuLogs, EachPt2ptTestGivesTheTimeOfOneMessage) {
  const std::vector<LogRun> logs = read_all(R"(# OSU MPI Latency Test v5.8
# Size          Latency (us)
0                       0.90
1000                    4.00
# OSU MPI Bandwidth Test v5.8
# Size      Bandwidth (MB/s)
1000                  250.00
# OSU MPI Bi-Directional Bandwidth Test v5.8
# Size      Bandwidth (MB/s)
1000                  500.00
# OSU MPI Multiple Bandwidth / Message Rate Test v5.8
# [ pairs: 4 ] [ window size: 64 ]
# Size                  MB/s        Messages/s
1000                 1000.00        1000000.00
)");
  ASSERT_EQ(logs.size(), 4);
  for (const LogRun& log : logs) {
    ASSERT_EQ(log.run.measurements.size(), 1);
    const Measurement& row = log.run.measurements[0];
    const bool is_two_way = &log == &logs[2];
    EXPECT_DOUBLE_EQ(row.time.median_seconds, is_two_way ? 2e-6 : 4e-6);
    EXPECT_EQ(row.name, is_two_way ? "pt2pt_two_way" : "pt2pt");
    EXPECT_EQ(row.family, is_two_way ? family::composite : family::collective);
    EXPECT_EQ(log.run.ranks.at(0).device_kind, "cpu");
  }
  EXPECT_EQ(logs[3].run.measurements[0].key.variant, "pairs=4");
}

const std::string osu_latency = "# OSU MPI Latency Test v7.4\n# Size Latency (us)\n512 2.00\n1024 3.00\n";

TEST(OsuLogs, OtherProgramsLinesAfterTheTableAreNoRows) {
  for (const char* rest :
       {"0\n", "48213\n", "10 20 30\n", "1 0.53\n2 0.41\n4096 0.11\n", "done\n2048 1000 11.5 11.4\n",
        "#bytes #iterations BW peak[MB/sec]\n65536 5000 11500.2\n",
        "Size (Bytes) Bandwidth(MB/s)\n2048 12000.5\n"}) {
    const LogRun log = read_first(osu_latency + rest);
    EXPECT_EQ(log.run.measurements.size(), 2) << rest;
    EXPECT_THAT(log.left_out, IsEmpty()) << rest;
  }
}

TEST(OsuLogs, ATableGoesOnAfterAWarningADamagedRowOrItsOwnHeading) {
  for (const auto& [rest, rows, damaged] :
       {std::tuple{"UCX WARN slow path\n2048 4.00\n", 3, 0},
        {"204\n4096 5.00\n", 3, 1},
        {"2048 4\n", 2, 1},
        {"7\n10 20 30\n2048 4.00\n", 3, 2},
        {"20", 2, 1},
        {"# Datatype: MPI_FLOAT.\n# Size Latency (us)\n512 2.00\n", 3, 0}}) {
    const LogRun log = read_first(osu_latency + rest);
    EXPECT_EQ(log.run.measurements.size(), rows) << rest;
    EXPECT_EQ(log.left_out.size(), damaged) << rest;
  }
}

TEST(OsuLogs, OtherTestsAreReportedAndNotMisread) {
  for (const char* title : {"MPI Non-blocking Allreduce Latency", "MPI_Put Latency"}) {
    const LogRun log = read_first(fmt::format("# OSU {} Test v7.4\n# Size Latency (us)\n8 1.00\n", title));
    EXPECT_THAT(log.run.measurements, IsEmpty());
    EXPECT_EQ(log.left_out.size(), 1);
  }
}

constexpr const char* param_settings = R"(
  MPI environment: {'world_size': 4, 'local_size': 2, 'global_rank': 0, 'local_rank': 0}
  backend: nccl nw-stack: pytorch-dist mode: comms args.b: 8 args.e: 64 args.f: 2 args.z: 0
  collective=all_gather, src_ranks=None, dst_ranks=None
)";

TEST(ParamLogs, BothGenerationsGiveTheMedianOverRanks) {
  for (const char* row :
       {"COMMS-RES 4000000 250000 100.0 110.0 120.0 90.0 130.0 40.000 30.000",
        "COMMS-RES-all_gather-float32-x 4000000 250000 100.0 110.0 120.0 90.0 130.0 40.000 30.000 0.0"}) {
    const Measurement stored = read_first(std::string(param_settings) + row).run.measurements.at(0);
    EXPECT_EQ(stored.name, "all_gather");
    EXPECT_EQ(stored.bytes, 4000000);
    EXPECT_EQ(stored.key.group, (GroupPlacement{4, 2}));
    EXPECT_EQ(stored.key.timing_mode, "queued");
    EXPECT_EQ(stored.statistic, "median_over_ranks");
    EXPECT_DOUBLE_EQ(stored.time.median_seconds, 1e-4);
  }
}

TEST(ParamLogs, IncastCountsItsSendersPingPongIsHalvedAndTwoWayIsAdded) {
  const std::string incast =
      replaced(param_settings, "all_gather, src_ranks=None", "incast, src_ranks=[1, 3]");
  const Measurement row =
      read_first(incast + "COMMS-RES 2000 250 1.0 1.0 1.0 1.0 1.0 2.000 2.000").run.measurements.at(0);
  EXPECT_EQ(row.bytes, 2000);
  EXPECT_EQ(row.key.shape, "bytes=1000");
  EXPECT_EQ(row.key.group, (GroupPlacement{3, 0}));
  const std::string pt2pt = replaced(param_settings, "all_gather,", "pt2pt\tone2one,");
  const LogRun log = read_first(pt2pt + "COMMS-RES 1000 7.0 7.0 7.0 10.0 11.0 12.0 0.500 0.800 0.500 0.800");
  EXPECT_DOUBLE_EQ(log.run.measurements.at(0).time.median_seconds, 5e-6);
  EXPECT_DOUBLE_EQ(log.run.measurements.at(1).time.median_seconds, 2e-6);
  EXPECT_DOUBLE_EQ(log.run.measurements.at(2).time.median_seconds, 1.25e-6);
}

TEST(ParamLogs, TimesOfMoreThanOneCollectiveOnAllRanksAreLeftOut) {
  const std::string settings = param_settings;
  for (const std::string& text : {settings + "COMMS-RES 8000 250 250 1.0 1.0 1.0 1.0 1.0 8.000 6.000",
                                  settings + "COMMS-RES 8000 250 1.0 1.0 1.0 1.0 1.0 8.000 4.000",
                                  replaced(settings, "mode: comms", "mode: comms-compute") +
                                      "COMMS-RES 8000 250 1.0 1.0 1.0 1.0 1.0 8.000 6.000"}) {
    const LogRun log = read_first(text);
    EXPECT_THAT(log.run.measurements, IsEmpty());
    EXPECT_EQ(log.left_out.size(), 1);
  }
}

TEST(SizingLogs, TheMiddleSizeIsContractedAndTheRateGivesTheTime) {
  const LogRun log = read_first(R"(Device: _CudaDeviceProperties(name='NVIDIA L40S', major=8)
Elapsed time for 1000x2000x500: 0.000
Throughput (in TFLOP/s) for 1000x2000x500: 100.000
Elapsed time for bmm (10x1000x2000x500): 0.0002
Throughput (in TFLOP/s) for bmm (10x1000x2000x500): 125.000
Elapsed time for 1000x2000x600: 0.050
Throughput (in TFLOP/s) for 1000x2000x600: 100.000
Elapsed time for 1000x2000x700: 0.000
)");
  ASSERT_EQ(log.run.measurements.size(), 2);
  EXPECT_EQ(log.run.measurements[0].key, (MeasurementKey{"gemm", "batch=1 rows=1000 inner=2000 columns=500",
                                                         "fp16", "nn", "NVIDIA L40S", 0, "isolated"}));
  EXPECT_DOUBLE_EQ(log.run.measurements[0].time.median_seconds, 20e-6);
  EXPECT_DOUBLE_EQ(log.run.measurements[1].time.median_seconds, 160e-6);
  EXPECT_EQ(log.left_out.size(), 2);
}

constexpr const char* layer_case =
    "num_attention_heads: 10, hidden_size: 1000, train_micro_batch_size_per_gpu: 2, seq_length: 500, "
    "tensor_mp_size: 1, pipeline_mp_size: 1\n";

TEST(SizingLogs, BlocksAreKeptWithoutTheirTotals) {
  const LogRun log = read_first(std::string(layer_case) + R"(Estimate
Elapsed time for attention_key_value_query_transform (2x1000x3000, b=500): 0.0001
Throughput (in TFLOP/s) for attention_key_value_query_transform (2x1000x3000, b=500): 50.000
Elapsed time for attention_softmax (2x10x500x500): 0.0040
Elapsed time for mlp_fused_gelu (500x2x4000): 0.0020
Elapsed time for transformer_layer_norm (500x2x1000): 0.0001
MLP duration (in seconds): 0.0025
MLP throughput (in TFLOP/s): 1.000
)");
  const std::vector<Measurement>& rows = log.run.measurements;
  ASSERT_EQ(rows.size(), 4);
  EXPECT_EQ(rows[0].name, "qkv_transform");
  EXPECT_EQ(rows[0].key.shape + " " + rows[0].key.variant, "batch=1 rows=1000 inner=1000 columns=3000 nt");
  EXPECT_EQ(rows[1].family, family::composite);
  EXPECT_EQ(rows[2].family, family::kernel);
  EXPECT_THAT(rows[3].detail, HasSubstr("50.0%"));
  EXPECT_THAT(log.left_out, IsEmpty());
}

TEST(SizingLogs, AWholeLayerCountsOnlyWhenItWasNotMeantToBeSplit) {
  const std::string text = std::string(layer_case) +
                           "Actual\nTransformer duration (in seconds): 0.0003\n"
                           "Transformer throughput (in TFLOP/s): 100.000\n";
  const Measurement row = read_first(text).run.measurements.at(0);
  EXPECT_EQ(row.flops, 26'000'000'000);
  EXPECT_DOUBLE_EQ(row.time.median_seconds, 260e-6);
  const LogRun split = read_first(replaced(text, "tensor_mp_size: 1", "tensor_mp_size: 2"));
  EXPECT_THAT(split.run.measurements, IsEmpty());
  EXPECT_THAT(split.left_out.at(0).reason, HasSubstr("never splits"));
}

TEST(SizingLogs, OurOwnTextIsRefusedEvenWithoutItsHeader) {
  for (const char* mark :
       {"Times are the minimum over samples.", "Type and layout: fp32 nn, on Xeon with 2 threads",
        "Case: hidden=64 heads=4, on NVIDIA H200"}) {
    const std::string text = fmt::format("0: {}\nElapsed time for 1000x2000x500: 0.000\n", mark);
    EXPECT_THAT(error_message([&] { read_all(text); }), HasSubstr("--output FILE.h5")) << mark;
  }
}

TEST(Logs, OtherTextIsRefused) {
  for (const char* text : {"", "Elapsed time for the build: 3.0\n", "{\"model_type\": \"llama\"}"}) {
    EXPECT_THAT(error_message([&] { read_all(text); }), HasSubstr("job.out holds no results"));
  }
}

}  // namespace
}  // namespace plumbline
