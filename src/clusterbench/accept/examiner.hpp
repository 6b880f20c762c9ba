#pragma once

#include <map>
#include <string>
#include <vector>

#include "acceptance/rates.hpp"
#include "acceptance/steadiness.hpp"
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
  /// Adds what the readings of a check show so far.
  void publish(const Steadiness& steadiness);

  /// By this rank's clock; ranks that must agree ask rank 0.
  bool has_time() const { return elapsed_.seconds() < request_.limit_seconds; }
  /// Why a check did not run once there was no time.
  std::string out_of_time() const;
  /// For a link or a collective.
  SamplingRule short_rule() const;

  /// The rows of one case, and the first one's place in the run.
  std::pair<std::vector<Measurement>, int64_t> measure(const Case& planned, const SamplingRule& rule);

  /// Measures the cases, which make one pass together, until nothing needs a retest.
  std::vector<Finding> judge_rates(const std::vector<Case>& cases, const SamplingRule& rule,
                                   const Standard& standard, RateScope scope);

 private:
  /// Counts the first pass of each cycle of a burn-in.
  void count_pass(const Standard& standard, const std::vector<Steadiness::Reading>& readings);

  const AcceptRequest& request_;
  Session& session_;
  const Session::Services& services_;
  FindingLedger ledger_;
  Stopwatch elapsed_;
  /// By check.
  std::map<std::string, Steadiness> steadiness_;
};

}  // namespace plumbline
