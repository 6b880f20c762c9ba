#include "acceptance/rates.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

namespace plumbline {

std::string device_label(const std::vector<RankRecord>& ranks, int64_t rank) {
  const std::string& uuid = ranks[rank].device_uuid;
  return uuid.empty() ? fmt::format("rank {}", rank) : uuid;
}

void RateTrial::add_pass(const std::vector<Rate>& rates) {
  ++passes_;
  std::map<std::string, std::vector<double>> by_kind;
  for (const Rate& rate : rates) {
    if (!std::isnan(rate.value)) {
      by_kind[rate.kind].push_back(rate.value);
    }
  }
  std::map<std::string, double> medians;
  for (const auto& [kind, values] : by_kind) {
    medians[kind] = upper_median(values);
  }
  for (const Rate& rate : rates) {
    const double median = medians.contains(rate.kind) ? medians[rate.kind] : not_measured;
    const auto [entry, is_new] = subjects_.try_emplace(rate.rank);
    Subject& subject = entry->second;
    // A retest that could not run clears no suspect, and leaves it unmeasured.
    const bool is_undecided = subject.is_always_below_peers && std::isnan(rate.value);
    subject.is_always_below_peers &= rate.value < standard_.among_peers(median).least;
    if (is_new ||
        (!subject.best.is_wrong && (rate.is_wrong || is_undecided || rate.value > subject.best.value))) {
      subject.best = rate;
      subject.peers_median = median;
    }
  }
}

bool RateTrial::wants_retest() const {
  return passes_ < most_passes && std::ranges::any_of(
                                      subjects_,
                                      [&](const auto& entry) {
                                        const Subject& subject = entry.second;
                                        return !subject.best.is_wrong &&
                                               (subject.is_always_below_peers || is_below_floor(subject));
                                      });
}

double RateTrial::typical_rate() const {
  std::vector<double> values;
  for (const auto& [rank, subject] : subjects_) {
    if (!std::isnan(subject.best.value)) {
      values.push_back(subject.best.value);
    }
  }
  return upper_median(values);
}

bool RateTrial::is_slow_throughout() const {
  std::set<std::string> hosts;
  for (const auto& [rank, subject] : subjects_) {
    hosts.insert(ranks_[rank].host);
  }
  return typical_rate() < standard_.floor.least && (hosts.size() > 1 || scope_ == RateScope::job);
}

Finding RateTrial::finding_on(const Subject& subject, const Yardstick& yardstick) const {
  Finding finding = standard_.finding(subject.best.value, yardstick);
  finding.check.measurement = subject.best.measurement;
  finding.check.hosts = scope_ == RateScope::job ? "" : ranks_[subject.best.rank].host;
  finding.check.component = scope_ == RateScope::device ? device_label(ranks_, subject.best.rank) : "";
  return finding;
}

Finding RateTrial::summary() const {
  const Subject& slowest = std::ranges::min_element(subjects_, {}, [](const auto& entry) {
                             return entry.second.best.value;
                           })->second;
  const bool has_floor = standard_.floor.least > 0;
  const Yardstick peers{typical_rate(), 0, "peers"};
  Finding finding = finding_on(slowest, has_floor || subjects_.size() == 1 ? standard_.floor : peers);
  finding.remark = has_floor || subjects_.size() > 1 ? "" : "checked for right results only";
  return finding;
}

std::vector<Finding> RateTrial::slow_findings() const {
  std::vector<Finding> findings;
  const bool is_uniform = is_slow_throughout();
  if (is_uniform) {
    Finding& finding = findings.emplace_back(standard_.finding(typical_rate(), standard_.floor));
    finding.remark =
        shortfall_text(typical_rate(), standard_.floor) +
        (scope_ == RateScope::job ? "; a collective's time names no culprit" : ", on most nodes");
  }
  std::map<std::string, int> sound_subjects;
  for (const auto& [rank, subject] : subjects_) {
    const bool fails_floor = !is_uniform && is_below_floor(subject);
    if (subject.best.is_wrong || !(subject.is_always_below_peers || fails_floor)) {
      ++sound_subjects[ranks_[rank].host];
      continue;
    }
    const Yardstick yardstick =
        subject.is_always_below_peers ? standard_.among_peers(subject.peers_median) : standard_.floor;
    Finding& finding = findings.emplace_back(finding_on(subject, yardstick));
    finding.remark =
        fmt::format("{}, at its best of {} passes", shortfall_text(subject.best.value, yardstick), passes_);
    finding.blames = "device";
  }
  std::map<std::string, int> slow_subjects;
  for (const Finding& finding : findings) {
    ++slow_subjects[finding.check.hosts];
  }
  for (Finding& finding : findings) {
    const std::string& host = finding.check.hosts;
    // A node's only tested GPU says nothing of the rest of the node.
    const bool is_lone_gpu =
        scope_ == RateScope::device && ranks_.front().device_kind == "gpu" && slow_subjects[host] == 1;
    if (!finding.blames.empty() && sound_subjects[host] == 0 && !is_lone_gpu) {
      finding.blames = "node";
    }
  }
  return findings;
}

std::vector<Finding> RateTrial::findings() const {
  std::vector<Finding> findings = slow_findings();
  bool has_gap = false;
  for (const auto& [rank, subject] : subjects_) {
    if (subject.best.is_wrong) {
      Finding& finding = findings.emplace_back(finding_on(subject, {}));
      finding.check.outcome = outcome::fail;
      finding.remark = "wrong data: " + subject.best.problem;
      // The rank that sees a collective's wrong data need not be the one that spoilt it.
      finding.blames = scope_ == RateScope::device ? "device" : scope_ == RateScope::node ? "node" : "";
    } else if (std::isnan(subject.best.value) && !std::exchange(has_gap, true)) {
      findings.push_back(unmeasured(standard_.check, subject.best.problem));
    }
  }
  if (findings.empty()) {
    findings.push_back(subjects_.empty() ? unmeasured(standard_.check, "nothing ran") : summary());
  }
  return findings;
}

}  // namespace plumbline
