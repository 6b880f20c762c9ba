#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "acceptance/steadiness.hpp"
#include "acceptance/yardstick.hpp"

namespace plumbline {

/// One pass's result for a device, a node or the whole job.
struct Rate {
  /// The first rank of what was measured.
  int64_t rank = 0;
  /// Only rates of one kind are compared with each other.
  std::string kind;
  /// NaN if there is none, and then `problem` says why.
  double value = not_measured;
  bool is_wrong = false;
  std::string problem;
  int64_t measurement = -1;
};

enum class RateScope { device, node, job };

/// Judges one check. Everything is measured again in each pass, so a suspect is retested under the same
/// conditions as its sound peers, and is blamed only if it is slower than they are every time. Wrong data
/// fails at once.
class RateTrial {
 public:
  static constexpr int most_passes = 4;

  RateTrial(Standard standard, RateScope scope, const std::vector<RankRecord>& ranks)
      : standard_(std::move(standard)), scope_(scope), ranks_(ranks) {}

  void add_pass(const std::vector<Rate>& rates);
  bool wants_retest() const;

  std::vector<Finding> findings() const;
  /// The median over the subjects' best passes.
  double typical_rate() const;
  /// The first pass. Later ones are made only because something was slow, so they are no fair sample.
  std::vector<Steadiness::Reading> first_readings() const;

 private:
  struct Subject {
    /// Its fastest pass, or a wrong one.
    Rate best;
    /// In that pass.
    double peers_median = not_measured;
    bool is_always_below_peers = true;
    /// The pass in which it did best beside its peers, and their median then.
    Rate fairest;
    double fairest_median = not_measured;
    Steadiness::Reading first;
  };

  bool is_below_floor(const Subject& subject) const { return subject.best.value < standard_.floor.least; }
  Finding finding_on(const Rate& rate, const Yardstick& yardstick) const;
  /// For those that are below the floor and like their peers. Nothing if there are none.
  std::optional<Finding> floor_finding() const;
  Finding summary() const;
  std::vector<Finding> slow_findings() const;

  Standard standard_;
  RateScope scope_;
  const std::vector<RankRecord>& ranks_;
  std::map<int64_t, Subject> subjects_;
  int passes_ = 0;
};

/// A GPU's UUID, or for a CPU its rank.
std::string device_label(const std::vector<RankRecord>& ranks, int64_t rank);

}  // namespace plumbline
