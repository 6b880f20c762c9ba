#include <gmock/gmock.h>

#include <random>

#include "core/text.hpp"
#include "logs.hpp"
#include "support/errors.hpp"

namespace plumbline {
namespace {

using testing::HasSubstr;
using Kind = CollectiveKind;

/// What one of the programs prints, by the formulas of its own manual.
struct Program {
  std::string name = "all_reduce";
  std::string redop = "sum";
  int root = -1;
  int ranks = 4;
  int nodes = 2;
  bool divides = false;
  std::string in_place_check = "0";

  double factor() const {
    const double share = (ranks - 1.0) / ranks;
    return name == "all_reduce" ? 2 * share : (divides ? share : 1);
  }

  std::string rank_lines() const {
    std::string text = "# nThread 1 nGpus 1 minBytes 8 maxBytes 9 step: 2(factor) iters: 20 graph: 0\n";
    for (int rank = 0; rank < ranks; ++rank) {
      text += fmt::format("#  Rank {:2} Group  0 Pid 77 on   box{} device {} [0000:1{}:00] NVIDIA H200\n",
                          rank, rank * nodes / ranks, rank % 8, rank % 8);
    }
    return text;
  }

  /// Row `index` is of 10^index MB for each rank, and takes 100 * 10^index us.
  std::string row(int index) const {
    const int64_t scale = index == 0 ? 1 : (index == 1 ? 10 : 100);
    const int64_t size = 1'000'000 * scale * ranks;
    const std::string half = fmt::format("{:7.1f} {:6.2f} {:6.2f}", 100.0 * static_cast<double>(scale),
                                         10.0 * ranks, 10.0 * ranks * factor());
    return fmt::format("{:12} {:12}  float {:>6} {:6} {} 0 {} {}\n", size, size / 4 / (divides ? ranks : 1),
                       redop, root, half, half, in_place_check);
  }

  std::string table() const {
    return "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n" + row(0) +
           row(1) + row(2) + "# Out of bounds values : 0 OK\n";
  }

  std::string log() const { return rank_lines() + table(); }
};

TEST(NcclLogs, BothHalvesAreKeptAsQueuedMeans) {
  const LogRun log = read_first(Program().log());
  ASSERT_EQ(log.run.measurements.size(), 6);
  const Measurement& row = log.run.measurements[1];
  EXPECT_EQ(row.key,
            (MeasurementKey{"all_reduce", "bytes=40000000", "fp32", "", "NVIDIA H200", 0, "queued", {4, 2}}));
  EXPECT_DOUBLE_EQ(row.time.median_seconds, 1e-3);
  EXPECT_EQ(row.bus_factor, 1.5);
  EXPECT_EQ(row.statistic, "mean_over_ranks");
  EXPECT_EQ(log.run.measurements[4].key.variant, "in_place");
  EXPECT_EQ(log.run.ranks.at(3).host, "box1");
}

TEST(NcclLogs, UnnamedCollectivesAreToldApartAtAnyRankCount) {
  const std::vector<Program> programs{{"all_reduce"},
                                      {.name = "sendrecv", .in_place_check = "N/A"},
                                      {"reduce", "sum", 0},
                                      {"broadcast", "none", 0},
                                      {.name = "reduce_scatter", .divides = true},
                                      {.name = "all_gather", .redop = "none", .divides = true},
                                      {.name = "hypercube", .redop = "", .divides = true},
                                      {"all_to_all", "none", -1, 4, 2, true, "N/A"}};
  std::mt19937 random(7);
  std::string text;
  std::vector<std::pair<std::string, GroupPlacement>> expected;
  for (int round = 0; round < 40; ++round) {
    Program program = programs[random() % programs.size()];
    program.nodes = 1 + static_cast<int>(random() % 5);
    program.ranks = program.nodes * (2 + static_cast<int>(random() % 7));
    text += program.log();
    expected.push_back({program.name, {program.ranks, program.nodes}});
  }
  std::vector<std::pair<std::string, GroupPlacement>> found;
  for (const LogRun& log : read_all(text)) {
    found.emplace_back(log.run.measurements.at(0).name, log.run.measurements.at(0).key.group);
  }
  EXPECT_EQ(found, expected);
}

TEST(NcclLogs, GatherAndScatterNeedANameFromSomewhere) {
  const std::string text = Program{.name = "gather", .redop = "none", .root = 0, .divides = true}.log();
  const auto name = [](const LogRun& log) { return log.run.measurements.at(0).name; };
  EXPECT_THAT(error_message([&] { read_all(text); }),
              HasSubstr("gather or scatter; say which with --collective"));
  EXPECT_THAT(error_message([&] { read_all(text, {{Kind::reduce}}); }), HasSubstr("but not reduce"));
  EXPECT_EQ(name(read_all(text + text, {{Kind::gather, Kind::scatter}}).at(1)), "scatter");
  EXPECT_EQ(name(read_first("# Collective test starting: scatter_perf_mpi\n" + text)), "scatter");
  EXPECT_EQ(name(read_all(Program().log() + "+ srun build/gather_perf -b 8\n" + text).at(1)), "gather");
}

TEST(NcclLogs, AnOptionMayNotContradictTheLog) {
  EXPECT_THAT(error_message([] { read_all(Program().log(), {.ranks = 8}); }),
              HasSubstr("--ranks contradicts"));
  EXPECT_THAT(error_message([] { read_all(Program().log(), {{Kind::all_gather}}); }),
              HasSubstr("is all_reduce"));
}

TEST(NcclLogs, PrefixesAndLostMarksChangeNothing) {
  const std::string text = Program().log();
  const LogRun plain = read_first(text);
  for (const std::string& variant :
       {with_prefix(text, "[1,0]<stdout>:"), with_prefix(text, " 0: "), with_prefix(text, "[default0]:"),
        with_prefix(text, "2026-03-01 10:00:07 "), with_prefix(text, "\x1b[32mbox0\x1b[0m | "),
        replaced(text, "#", ""), decode_text(replaced(text, " ", "\xC2\xA0"), "job.out"),
        replaced(text, "\n", "\nbox1:5:6 [0] NCCL INFO 8 8 float Rank 0 on box device 0 [x]\n")}) {
    const LogRun log = read_first(variant);
    EXPECT_EQ(log.identity, plain.identity) << variant;
    EXPECT_THAT(log.left_out, testing::IsEmpty());
  }
}

TEST(NcclLogs, ARowThatNcclBrokeIntoIsPutTogether) {
  const std::string text = Program().log();
  const std::string broken = replaced(
      text, "    -1 ", "    -1box0:77:77 [0] NCCL INFO Connected\nbox1:7:9 [1] NCCL INFO 2 4 6 8\n ");
  EXPECT_EQ(read_first(broken).identity, read_first(text).identity);
}

TEST(NcclLogs, LaunchersTagsInsideABrokenRowChangeNothing) {
  const std::string text = Program().log();
  for (const auto& [own, other] : std::vector<std::pair<std::string, std::string>>{
           {"[0] ", "[0] "},
           {"[0] ", "[12] "},
           {"[1,0]<stdout>:", "[1,11]<stdout>:"},
           {"[prterun-n-7@1,0]<stdout>: ", "[prterun-n-7@1,3]<stderr>: "},
           {"[default0]:", "[default1]:"},
           {"0: ", "3: "},
           {" 0: ", "12: "},
           {"box0: ", "box1: "},
           {"2026-03-01 10:00:07 ", "2026-03-01 10:00:08 "}}) {
    const std::string message =
        fmt::format("{}box1:77:77 [0] NCCL INFO 8 Bytes -> time 54.7\n{}", other, own);
    const std::string broken = replaced(replaced(with_prefix(text, own), "    -1 ", "    -1" + message + " "),
                                        "60.00 0 ", fmt::format("60.00 0{0}{0} ", message));
    const LogRun log = read_first(broken);
    EXPECT_EQ(log.identity, read_first(text).identity) << broken;
    EXPECT_THAT(log.left_out, testing::IsEmpty());
    if (own.starts_with('[')) {
      const std::string in_pieces = replaced(with_prefix(text, own), "    -1 ", "    -1" + own + " ");
      EXPECT_EQ(read_first(in_pieces).identity, read_first(text).identity) << in_pieces;
    }
  }
}

TEST(NcclLogs, JobsThatWroteAtOnceAreNeverOneRun) {
  std::mt19937 random(19);
  const std::vector<std::string> lines = split(Program{.ranks = 2, .nodes = 1}.log(), '\n');
  for (int round = 0; round < 200; ++round) {
    // Every job has started before any has printed a row.
    std::vector<size_t> next(2 + round % 2);
    std::string text;
    while (std::ranges::min(next) < lines.size()) {
      size_t& line = next[random() % next.size()];
      if (line < (std::ranges::min(next) < 4 ? 4 : lines.size())) {
        text += lines[line++] + "\n";
      }
    }
    const std::vector<LogRun> logs = read_all(text);
    EXPECT_THAT(logs.back().left_out.at(0).reason, HasSubstr("separate jobs")) << text;
    for (const LogRun& log : logs) {
      EXPECT_THAT(log.run.measurements, testing::IsEmpty()) << text;
    }
  }
}

TEST(NcclLogs, AJobAfterOneThatWasCancelledIsItsOwnRun) {
  const std::string text = Program().log();
  const std::vector<LogRun> logs = read_all(text.substr(0, text.find(Program().row(2))) + text);
  ASSERT_EQ(logs.size(), 2);
  EXPECT_EQ(std::pair(logs[0].run.measurements.size(), logs[0].is_cut_short), std::pair(size_t{4}, true));
  EXPECT_EQ(std::pair(logs[1].run.measurements.size(), logs[1].is_cut_short), std::pair(size_t{6}, false));
}

TEST(NcclLogs, AJobThatRepeatsItsSweepAfterACancelledOneIsItsOwnRun) {
  const Program program;
  const std::string text = program.log();
  const std::string twice =
      replaced(text, program.row(2), program.row(2) + program.row(0) + program.row(1) + program.row(2));
  const std::vector<LogRun> logs = read_all(text.substr(0, text.find(program.row(2))) + twice);
  ASSERT_EQ(logs.size(), 2);
  EXPECT_EQ(logs[1].run.measurements.size(), 12);
}

TEST(NcclLogs, OtherProgramsLinesAfterTheTableAreNoRows) {
  const LogRun log =
      read_first(Program().log() + "0 1 int registers\nstep 3 4096 float 0.5\n1 2 3 4 5 6 7 8\n");
  EXPECT_EQ(log.run.measurements.size(), 6);
  EXPECT_THAT(log.left_out, testing::IsEmpty());
}

TEST(NcclLogs, WrongDataStaysOnRecord) {
  const Program program;
  const auto details = [](const LogRun& log) {
    std::vector<std::string> found;
    for (const Measurement& row : log.run.measurements) {
      EXPECT_EQ(row.status, row.detail.empty() ? status::ok : status::wrong_data);
      found.push_back(row.detail);
    }
    return found;
  };
  const LogRun log =
      read_first(replaced(program.log(), program.row(1), replaced(program.row(1), " 0\n", " 1.5e+06\n")));
  EXPECT_THAT(details(log),
              testing::ElementsAre("", "line 8: the row's other buffer placement has wrong data", "", "",
                                   "line 8: 1.5e+06 wrong elements", ""));
  EXPECT_EQ(log.left_out.at(0).line, 8);
  EXPECT_THAT(details(read_first(replaced(program.log(), "0 OK", "2 FAILED"))),
              testing::AllOf(testing::SizeIs(6), testing::Each(HasSubstr("FAILED"))));
}

TEST(NcclLogs, DamagedRowsAreLeftOutByLine) {
  const Program program;
  for (const std::string& row :
       {program.row(1).substr(0, 60) + "\n", replaced(program.row(1), "1000.0", "100.0")}) {
    const LogRun log = read_first(replaced(program.log(), program.row(1), row));
    EXPECT_EQ(log.run.measurements.size(), 4) << row;
    ASSERT_EQ(log.left_out.size(), 1);
    EXPECT_EQ(log.left_out[0].line, 8);
  }
}

TEST(NcclLogs, SomeRunsYieldNothing) {
  const std::string text = Program().log();
  const std::vector<std::pair<std::string, std::string>> cases{
      {replaced(text, "Rank  1", "Rank  0"), "separate jobs"},
      {Program{.ranks = 1, .nodes = 1}.table(), "one rank"},
      {replaced(text, " time ", " cputime "), "cputime"},
      {Program().rank_lines(), "no results"}};
  for (const auto& [input, reason] : cases) {
    const LogRun log = read_first(input);
    EXPECT_THAT(log.run.measurements, testing::IsEmpty());
    EXPECT_THAT(log.left_out.at(0).reason, HasSubstr(reason));
  }
}

TEST(NcclLogs, MissingRankLinesAreMadeUpForOnlyWhereTheFiguresAllow) {
  const auto group = [](const LogRun& log) { return log.run.measurements.at(0).key.group; };
  EXPECT_EQ(group(read_first(Program().table())), (GroupPlacement{4, 0}));
  EXPECT_EQ(group(read_first(Program().rank_lines() + Program{.ranks = 8}.table())), (GroupPlacement{8, 0}));
  const std::string wide = Program{.ranks = 512}.table();
  EXPECT_THAT(error_message([&] { read_all(wide); }), HasSubstr("--ranks"));
  EXPECT_THAT(error_message([&] { read_all(wide, {.ranks = 16}); }),
              HasSubstr("not that of all_reduce on 16"));
  EXPECT_EQ(group(read_first(wide, {.ranks = 512, .nodes = 64})), (GroupPlacement{512, 64}));
}

TEST(NcclLogs, ContainersWithOneNameAreNotOneNode) {
  const std::string text = replaced(Program{.ranks = 16}.log(), "box1", "box0");
  EXPECT_EQ(read_first(text).run.measurements.at(0).key.group, (GroupPlacement{16, 0}));
}

TEST(NcclLogs, RanksThatEachSeeOneGpuAreCountedByTheirHosts) {
  const auto nodes_of = [](int nodes, const char* bus, int process_step, const char* gpu = "GH200") {
    std::string text;
    for (int rank = 0; rank < 4; ++rank) {
      text += fmt::format("# Rank {} Group 0 Pid {} on box{} device 0 [{}] NVIDIA {}\n", rank,
                          50 + rank * process_step, rank * nodes / 4, bus, gpu);
    }
    return read_first(text + Program().table()).run.measurements.at(0).key.group.nodes;
  };
  for (const int nodes : {1, 2, 4}) {
    EXPECT_EQ(nodes_of(nodes, "0x01", 1), nodes);
  }
  // One process or one whole address, four times, is four containers of one name.
  EXPECT_EQ(nodes_of(1, "0x01", 0), 0);
  EXPECT_EQ(nodes_of(1, "0009:01:00", 1), 0);
  EXPECT_EQ(nodes_of(1, "0x01", 1, "L4"), 0);
}

TEST(NcclLogs, AListOfRanksWithoutItsMiddleStillGivesTheNodes) {
  const auto nodes_without = [](size_t first_cut) {
    const Program program{.ranks = 32, .nodes = 4};
    std::vector<std::string> lines = split(program.rank_lines(), '\n');
    lines.erase(lines.begin() + 1 + static_cast<int64_t>(first_cut), lines.end() - 1);
    return read_first(join(lines, "\n") + "\n" + program.table()).run.measurements.at(0).key.group.nodes;
  };
  EXPECT_EQ(nodes_without(9), 4);
  EXPECT_EQ(nodes_without(4), 0);
}

TEST(NcclLogs, OneCountOfNodesDoesNotStandForFilesOfUnlikeJobs) {
  Blanks blanks({.nodes = 2});
  const auto nodes_of = [&](const std::string& text) {
    return read_log(text, "job.out", blanks).at(0).run.measurements.at(0).key.group.nodes;
  };
  EXPECT_EQ(nodes_of(Program{.ranks = 16}.table()), 2);
  EXPECT_EQ(nodes_of(Program{.ranks = 32, .nodes = 4}.log()), 4);
  EXPECT_EQ(nodes_of(Program{.ranks = 16}.table()), 2);
  EXPECT_THAT(error_message([&] { nodes_of(Program{.ranks = 8}.table()); }), HasSubstr("its own --nodes"));
}

TEST(NcclLogs, SplitGroupsCountTheirOwnRanksAndNodes) {
  std::string ranks = Program().rank_lines();
  ranks = replaced(replaced(ranks, "1 Group  0", "1 Group  1"), "3 Group  0", "3 Group  1");
  EXPECT_EQ(read_first(ranks + Program{.ranks = 2}.table()).run.measurements.at(0).key.group,
            (GroupPlacement{2, 2}));
}

TEST(NcclLogs, TheLayoutOf2017IsInMilliseconds) {
  const LogRun log = read_first(
      "#   Rank  0 on old device  0 [0x05] Tesla T4\n#   Rank  1 on old device  1 [0x06] Tesla T4\n"
      "# bytes N type op time algbw busbw res time algbw busbw res\n"
      "20000000 5000000 float max 2.500 8.00 8.00 0e+00 2.000 10.00 10.00 2e-07\n");
  EXPECT_DOUBLE_EQ(log.run.measurements.at(0).time.median_seconds, 2.5e-3);
  EXPECT_EQ(log.run.measurements.at(1).key.variant, "max in_place");
}

TEST(NcclLogs, TheLayoutOf2019IsJudgedByItsDeviation) {
  const LogRun log = read_first(
      "size count type time algbw busbw error time algbw busbw error\n"
      "8000000 500000 float 1000.0 6.00 6.00 5e-07 1000.0 6.00 6.00 0e+00\n"
      "16000000 1000000 float 2000.0 6.00 6.00 0e+00 2000.0 6.00 6.00 1e+00\n");
  ASSERT_EQ(log.run.measurements.size(), 4);
  EXPECT_EQ(log.run.measurements[0].status, status::ok);
  EXPECT_EQ(log.run.measurements[3].detail, "line 3: an error of 1");
  EXPECT_EQ(log.run.measurements[0].name, "all_gather");
  EXPECT_EQ(log.run.measurements[0].key.group.ranks, 4);
  EXPECT_EQ(log.left_out.at(0).line, 3);
}

TEST(NcclLogs, ExtraColumnsAndCoarseTimesAreHandled) {
  const LogRun log = read_first(
      Program{.ranks = 2}.rank_lines() +
      "rccl-tests: Version develop:1\n# Blocking Enabled: wait for completion after each collective (no "
      "barrier)\n"
      "# size count type redop root time algbw busbw #wrong i_min i_max i_p99 i_cv% time algbw busbw #wrong "
      "i_min i_max i_p99 i_cv% timestamp\n"
      "80000000000 40000000000 half sum -1 1.2e+07 6.40 6.40 0 1 2 3 4 8000000 10.00 10.00 0 1 2 3 4 "
      "2026-01-02 "
      "03:04:05\n");
  EXPECT_EQ(log.tool, "rccl-tests");
  EXPECT_DOUBLE_EQ(log.run.measurements.at(0).time.median_seconds, 12.5);
  EXPECT_DOUBLE_EQ(log.run.measurements.at(1).time.median_seconds, 8);
  EXPECT_EQ(log.run.measurements[1].key.timing_mode, "isolated");
}

TEST(NcclLogs, JsonNamesItsCollectiveAndListsOneDeviceForEachProcess) {
  const LogRun log = read_first(R"({"args": ["/opt/scatter_perf", "-a", "3"], "env": ["TOKEN=hush"],
    "config": {"nthreads": 1, "ngpus": 2, "blocking_collectives": "false", "devices": [
      {"rank": 0, "group": 0, "hostname": "a", "device": 0, "device_info": "NVIDIA B200"},
      {"rank": 2, "group": 0, "hostname": "b", "device": 0, "device_info": "NVIDIA B200"}]},
    "results": [
      {"size": 4000000, "count": 250000, "type": "float", "redop": "none", "root": "     1",
       "out_of_place": {"time": 100.0, "alg_bw": 40.0, "bus_bw": 30.0, "nwrong": null}, "in_place": null},
      {"size": 8000000, "count": 500000, "type": "float", "redop": "none", "root": "     1",
       "out_of_place": {"time": 200.0, "alg_bw": 40.0, "bus_bw": 30.0, "nwrong": 3.0}}]})");
  ASSERT_EQ(log.run.measurements.size(), 2);
  EXPECT_EQ(log.run.measurements[1].detail, "3 wrong elements");
  const Measurement& row = log.run.measurements[0];
  EXPECT_EQ(row.key, (MeasurementKey{
                         "scatter", "bytes=4000000", "fp32", "root=1", "NVIDIA B200", 0, "queued", {4, 2}}));
  EXPECT_EQ(row.statistic, "slowest_rank");
  EXPECT_EQ(log.left_out.size(), 1);
}

TEST(NcclLogs, ALogCutAnywhereYieldsOnlyTrueTimes) {
  const std::string text = Program().log();
  size_t rows = 0;
  for (size_t length = text.find("size"); length < text.size(); ++length) {
    for (const Measurement& row : read_first(text.substr(0, length)).run.measurements) {
      EXPECT_DOUBLE_EQ(static_cast<double>(row.bytes) / row.time.median_seconds, 40e9);
      ++rows;
    }
  }
  EXPECT_GT(rows, 0);
}

}  // namespace
}  // namespace plumbline
