#pragma once

#include <functional>
#include <string>
#include <vector>

#include "acceptance/pair_test.hpp"
#include "acceptance/rates.hpp"
#include "clusterbench/accept/request.hpp"
#include "harness/session.hpp"

namespace plumbline {

/// Measures on all ranks what the judgement on rank 0 asks for. Every rank makes the same calls, and only
/// rank 0 gets answers.
class Examiner {
 public:
  Examiner(const AcceptRequest& request, Session& session, const std::vector<std::string>& planned_checks);

  bool is_judge() const { return services_.world.rank() == 0; }
  /// Rank 0's bytes, on every rank.
  std::string announce(const std::string& bytes);
  bool decide(bool on_rank_0) { return !announce(on_rank_0 ? "yes" : "").empty(); }
  /// Every rank's bytes, on rank 0. `activity` names a stall.
  std::vector<std::string> gather(const std::string& activity, const std::string& bytes);

  /// Adds to the verdict, and saves it. Rank 0's supervisor may call it too.
  void publish(const std::vector<Finding>& findings);
  void record_typical_rate(const std::string& check, double rate);

  /// Measures the cases, which make one pass together, until nothing needs a retest.
  std::vector<Finding> judge_rates(const std::vector<Case>& cases, const SamplingRule& rule,
                                   const Standard& standard, RateScope scope);

  /// Calls `drive` on rank 0, while the others measure the rounds that it asks for.
  void run_rounds(const SamplingRule& rule, int expected_rounds,
                  const std::function<void(const RoundMeter&)>& drive);

 private:
  /// The rows of one case, and the first one's place in the run.
  std::pair<std::vector<Measurement>, int64_t> measure(const Case& planned, const SamplingRule& rule);
  std::vector<LinkReading> measure_round(const std::vector<RankPair>& pairs, const SamplingRule& rule);

  const AcceptRequest& request_;
  Session& session_;
  const Session::Services& services_;
  FindingLedger ledger_;
  int64_t rounds_ = 0;
};

}  // namespace plumbline
