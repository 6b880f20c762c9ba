#include <gmock/gmock.h>

#include <algorithm>

#include "acceptance/inventory.hpp"
#include "acceptance/rates.hpp"
#include "acceptance/report.hpp"
#include "acceptance/silence.hpp"
#include "acceptance/standards.hpp"
#include "clusters.hpp"
#include "support/errors.hpp"

namespace plumbline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

/// The last of `passes` is repeated for as long as the trial asks.
std::vector<std::string> rates_verdict(const std::vector<RankRecord>& ranks,
                                       const std::vector<std::vector<double>>& passes, double floor = 0,
                                       RateScope scope = RateScope::device) {
  RateTrial trial({"gemm", "FLOP/s", 0.1, {floor, floor, "expect"}}, scope, ranks);
  size_t pass = 0;
  do {
    std::vector<Rate> rates;
    for (const double value : passes[std::min(pass, passes.size() - 1)]) {
      rates.push_back(
          {.rank = std::ssize(rates), .value = value < 0 ? not_measured : value, .is_wrong = value < 0});
    }
    trial.add_pass(rates);
    ++pass;
  } while (trial.wants_retest());
  return verdict_of(trial.findings());
}

TEST(Rates, ADeviceIsBlamedOnlyIfItStaysSlowBesideItsPeers) {
  const auto ranks = ranks_of(2, 2);
  EXPECT_THAT(rates_verdict(ranks, {{100, 100, 80, 100}}), ElementsAre("fail", "device n1 GPU-2"));
  EXPECT_THAT(rates_verdict(ranks, {{100, 100, 80, 80}}), ElementsAre("fail", "node n1"));
  EXPECT_THAT(rates_verdict(ranks, {{100, 100, 80, 100}, {100, 100, 80, 100}, {100, 70, 95, 100}}),
              ElementsAre("pass"));
  EXPECT_THAT(rates_verdict(ranks, {{100, 100, 80, 100}, {80, 80, 80, 80}}), ElementsAre("pass"));
}

TEST(Rates, AFloorCatchesWhatHasNoOutlier) {
  EXPECT_THAT(rates_verdict(ranks_of(3), {{80, 80, 80}}, 90), ElementsAre("fail"));
  EXPECT_THAT(rates_verdict(ranks_of(3), {{80, 50, 80}}, 90), ElementsAre("fail", "node n1"));
  EXPECT_THAT(rates_verdict(ranks_of(3), {{92, 89, 92}}, 90), ElementsAre("fail", "node n1"));
  EXPECT_THAT(rates_verdict(ranks_of(1, 2), {{80, 80}}, 90), ElementsAre("fail", "node n0"));
}

TEST(Rates, WrongDataStaysAndAGapIsNeitherPassNorFail) {
  EXPECT_THAT(rates_verdict(ranks_of(3), {{100, -1, 50}, {100, 100, 100}}),
              ElementsAre("fail", "device n1 rank 1"));
  EXPECT_THAT(rates_verdict(ranks_of(3), {{100, not_measured, 100}}), ElementsAre("incomplete"));
}

TEST(Rates, ARetestThatCannotRunClearsNoSuspect) {
  EXPECT_THAT(rates_verdict(ranks_of(3), {{100, 50, 100}, {100, not_measured, 100}}),
              ElementsAre("incomplete"));
  EXPECT_THAT(rates_verdict(ranks_of(3), {{100, 50, 100}, {not_measured, 100, 100}}), ElementsAre("pass"));
}

TEST(Rates, AJobsCollectiveBlamesNobody) {
  EXPECT_THAT(rates_verdict(ranks_of(3), {{80}}, 90, RateScope::job), ElementsAre("fail"));
  EXPECT_THAT(rates_verdict(ranks_of(3), {{-1}}, 0, RateScope::job), ElementsAre("fail"));
}

std::vector<std::string> facts_verdict(const std::vector<Fact>& one_for_each_node) {
  FactsByRank facts;
  for (const Fact& fact : one_for_each_node) {
    facts.push_back(decode_facts(encode_facts({fact})));
  }
  return verdict_of(judge_facts(facts, ranks_of(static_cast<int>(facts.size()))));
}

TEST(Inventory, TheOddOneOutIsNamedOnlyByAMajority) {
  const Fact usual{.name = "nccl", .text = "2.28.9"};
  const Fact odd{.name = "nccl", .text = "2.21.5"};
  EXPECT_THAT(facts_verdict({usual, odd, usual}), ElementsAre("fail", "node n1"));
  EXPECT_THAT(facts_verdict({usual, odd}), ElementsAre("fail"));
  EXPECT_THAT(facts_verdict({usual, {.name = "nccl"}, usual}), ElementsAre("pass"));
}

TEST(Inventory, LimitsNameAComponentUnlessAllBreakThem) {
  const auto lanes = [](double count) {
    return Fact{"pcie_lanes", Fact::Rule::at_least, "GPU-7", "", count, 16};
  };
  EXPECT_THAT(facts_verdict({lanes(16), lanes(8)}), ElementsAre("fail", "device n1 GPU-7"));
  EXPECT_THAT(facts_verdict({lanes(8), lanes(8)}), ElementsAre("fail"));
  EXPECT_THAT(facts_verdict({lanes(8), lanes(not_measured), lanes(8)}),
              ElementsAre("fail", "device n0 GPU-7", "device n2 GPU-7"));
  const auto time = [](double seconds) {
    return Fact{"time", Fact::Rule::near_median, "", "", 2e9 + seconds, 10};
  };
  EXPECT_THAT(facts_verdict({time(0), time(3), time(-60)}), ElementsAre("fail", "node n2"));
}

TEST(FindingLedger, APlannedCheckKeepsARunIncompleteAndAFailureOutlastsLaterCycles) {
  FindingLedger ledger({"gemm", "link"});
  plumbline::Run run;
  const auto verdict_after = [&](const char* name, const char* result) {
    ledger.add({{{.name = name, .outcome = result}}});
    ledger.write_to(run);
    return run.verdict;
  };
  EXPECT_EQ(verdict_after("gemm", "pass"), "incomplete");
  EXPECT_EQ(verdict_after("link", "pass"), "pass");
  EXPECT_EQ(verdict_after("gemm", "fail"), "fail");
  EXPECT_EQ(verdict_after("gemm", "pass"), "fail");
  EXPECT_EQ(verdict_after("gemm", "fail"), "fail");
  EXPECT_EQ(run.checks.size(), 2);
}

TEST(Silence, RollCallPartnersAreMutualAndFew) {
  for (const int ranks : {1, 2, 5, 129, 300}) {
    for (int rank = 0; rank < ranks; ++rank) {
      const std::vector<int> partners = roll_call_partners(rank, ranks);
      EXPECT_TRUE(rank == 0 || ranks <= 128 ? std::ssize(partners) == ranks - 1 : partners.size() < 20);
      EXPECT_THAT(roll_call_partners(partners.empty() ? 0 : partners.back(), ranks),
                  testing::Contains(rank).Times(partners.empty() ? 0 : 1));
    }
  }
}

TEST(Silence, HostListsExpandAsInSlurm) {
  EXPECT_THAT(expand_host_list("n[08-10,3],login,r[1-2]x[5]"),
              ElementsAre("n08", "n09", "n10", "n3", "login", "r1x5", "r2x5"));
  for (const char* malformed : {"", "n[1-", "n[a]", "n]1[", "n[1-99999999999]"}) {
    EXPECT_THAT(expand_host_list(malformed), IsEmpty()) << malformed;
  }
}

TEST(Silence, ARollCallTellsALinkFromANode) {
  const std::vector<std::string> all{"a", "b", "c"};
  const auto verdict = [](const RollCall& call) { return verdict_of(judge_roll_call(call)); };
  EXPECT_THAT(judge_roll_call({all, {}, all}), IsEmpty());
  EXPECT_THAT(verdict({all, {{0, {2}}, {2, {0}}}, all}), ElementsAre("fail", "link a,c"));
  EXPECT_THAT(verdict({{"a", "", "c.site"}, {{0, {1}}, {2, {1}}}, all}), ElementsAre("fail", "node b"));
  EXPECT_THAT(verdict({{"a", "", ""}, {{0, {1, 2}}}, all}), ElementsAre("fail", "node a"));
  EXPECT_THAT(verdict({{"a", "", "c"}, {{0, {1}}}, {"x", "y", "z"}}), ElementsAre("fail"));
}

TEST(Silence, AStallIsBlamedOnWhatIsWaitedFor) {
  const auto verdict = [](const std::vector<std::optional<StallNote>>& notes) {
    return verdict_of(judge_stall(notes, "link 2 MiB", ranks_of(3)));
  };
  const StallNote idle;
  EXPECT_THAT(verdict({idle, StallNote{2}, std::nullopt}), ElementsAre("fail", "node n2"));
  EXPECT_THAT(verdict({idle, StallNote{2}, StallNote{1}}), ElementsAre("fail", "link n1,n2"));
  EXPECT_THAT(verdict({idle, StallNote{1, "lost"}, idle}), ElementsAre("fail", "device n1 rank 1"));
  EXPECT_THAT(verdict({idle, idle, idle}), ElementsAre("incomplete"));
}

TEST(Standards, AFileBeatsABaselineWhichBeatsTheCatalogue) {
  const Standards standards{parse_expectations(R"({"gemm_flops_per_second": 5e14})", "e.json"),
                            {{"gemm_flops_per_second", 1}, {"link_bytes_per_second", 100}},
                            0.2,
                            true};
  const Yardstick usual = memory_floor("NVIDIA H100 80GB HBM3");
  EXPECT_NEAR(usual.least, 0.6 * 3.35e12, 1e10);
  EXPECT_EQ(standards.of("gemm", usual).floor.least, 5e14);
  EXPECT_DOUBLE_EQ(standards.of("link", usual).floor.least, 80);
  EXPECT_EQ(standards.of("memory", usual).floor.basis, "catalogue");
  EXPECT_EQ(memory_floor("unknown").least, 0);
}

/// Against the thresholds of Azure's health checks for eight H100s, which sound nodes exceed.
TEST(Standards, DefaultFloorsLieWithinThreeTimesBelowAVendorsThresholds) {
  for (const auto& [floor, threshold] :
       {std::pair{all_reduce_floor("H100-80GB", {8, 1}, int64_t{1} << 30, 0), 460e9},
        {host_copy_floor(5, 16), 48e9},
        {link_floor(50e9, true), 47.5e9}}) {
    EXPECT_THAT(floor.least, testing::AllOf(testing::Gt(threshold / 3), testing::Lt(threshold * 0.7)));
  }
}

TEST(Standards, BadFloorsAndUnlikeBaselinesAreRefused) {
  const auto refusal = [](const char* text) {
    return error_message([&] { parse_expectations(text, "e.json"); });
  };
  EXPECT_THAT(refusal(R"({"link_byte_per_second": 1})"), HasSubstr("did you mean link_bytes_per_second"));
  EXPECT_THAT(refusal(R"({"link_bytes_per_second": -1})"), HasSubstr("negative"));
  EXPECT_THAT(refusal("[1]"), HasSubstr("JSON object"));

  Profile profile{{{.verdict = "pass",
                    .documents = {{sizes_document_name, "sizes"}},
                    .ranks = ranks_of(4),
                    .metrics = {{.name = "link_bytes_per_second", .value = 5},
                                {.name = "incast_bytes_per_second", .value = 6}}},
                   {.verdict = "fail", .ranks = ranks_of(4)}}};
  EXPECT_EQ(baseline_rates(profile, ranks_of(4), "sizes", "b.h5").size(), 2);
  EXPECT_THAT(baseline_rates(profile, ranks_of(9), "sizes", "b.h5"),
              ElementsAre(testing::Pair("link_bytes_per_second", 5)));
  EXPECT_THAT(error_message([&] { baseline_rates(profile, ranks_of(2, 2), "sizes", "b.h5"); }),
              HasSubstr("ranks per node"));
  EXPECT_THAT(error_message([&] { baseline_rates(profile, ranks_of(4), "other", "b.h5"); }),
              HasSubstr("--message-size"));
  profile.runs.erase(profile.runs.begin());
  EXPECT_THAT(error_message([&] { baseline_rates(profile, ranks_of(4), "sizes", "b.h5"); }),
              HasSubstr("that passed"));
}

TEST(AcceptanceReport, ExcludesFewNodesUnderSlurmsNamesAndQuotesWhatItPrints) {
  const auto failed = [](const char* kind, const char* hosts) {
    return Finding{{.name = "link", .outcome = outcome::fail, .hosts = hosts}, "<slow>", kind};
  };
  plumbline::Run run = run_with({failed("link", "a,b"), failed("device", "b"), failed("link", "c;x,d")});
  run.ranks = {{.host = "b", .topology = "spine.gpu002"}};
  EXPECT_THAT(nodes_to_exclude(run), ElementsAre("gpu002", "c;x"));
  EXPECT_THAT(drain_commands(run).back(),
              testing::StartsWith("scontrol update NodeName='c;x' State=DRAIN Reason='"));
  EXPECT_THAT(junit_xml(run), HasSubstr(R"(<failure message="&lt;slow&gt;"/>)"));
}

TEST(AcceptanceReport, ANodeWithManyDeadLinksIsExcludedAndNotItsPartners) {
  // z reaches only rank 0.
  const std::vector<std::string> hosts{"a", "b", "c", "d", "z"};
  EXPECT_THAT(nodes_to_exclude(run_with(judge_roll_call({hosts, {{4, {1, 2, 3}}}, hosts}))),
              ElementsAre("z"));
}

TEST(AcceptanceReport, SlurmsNameIsUsedEvenIfItEndsInTheHostsName) {
  for (const auto& [host, address, node] : {std::tuple{"n1", "spine.gpu-n1", "gpu-n1"},
                                            {"n1", "n1", "n1"},
                                            {"n1.site", "spine.n1.site", "n1.site"}}) {
    const plumbline::Run run{.ranks = {{.host = host, .topology = address}}, .suspects = {{"node", host}}};
    EXPECT_THAT(nodes_to_exclude(run), ElementsAre(node));
  }
}

}  // namespace
}  // namespace plumbline
