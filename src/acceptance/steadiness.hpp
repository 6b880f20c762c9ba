#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "acceptance/links/pair_test.hpp"
#include "acceptance/links/slow_readings.hpp"
#include "acceptance/yardstick.hpp"

namespace plumbline {

/// Counts one check's slow readings over a whole run, to find what is slow only at times and so passes every
/// retest. Noise falls on all hosts alike, so a host is named when its share of the slow spells is more than
/// chance explains. The test is exact, and assumes no level of noise.
class Steadiness {
 public:
  struct Reading {
    /// What was measured; for a link, the sender.
    int rank = 0;
    /// A link's receiver.
    int receiver = -1;
    double rate = not_measured;
    double peers_rate = not_measured;
    int64_t measurement = -1;
    /// It stayed slow in its retests, which have judged it. It is counted, and is no evidence here.
    bool is_explained = false;
  };

  Steadiness(Standard standard, const std::vector<RankRecord>& ranks);

  /// One reading of each device or node, or of the whole job.
  void add_pass(const std::vector<Reading>& readings);
  /// `swept` are the test's links as they were before its retests.
  void add_sweep(const std::vector<Link>& swept, const PairTest& test);

  /// Under the check's name and "_steadiness".
  std::vector<Finding> findings() const;
  /// Whether something stands out, though not yet by enough to be named.
  bool is_in_doubt() const;
  void write_counts(Run& run) const;

 private:
  /// Slow, and far slower. The second still shows where noise drowns the first.
  static constexpr size_t depths = 2;

  /// An owner is a host, or a device if there is only one host.
  struct Subject {
    enum class View { pair, sending, receiving, either };
    View view;
    int owner;
    /// Of a pair.
    int partner = -1;

    auto operator<=>(const Subject&) const = default;
  };

  struct Event {
    Reading reading;
    /// Whether it is the only slow one of its host's devices or rails.
    bool is_lone = true;
    /// At each depth: whether it is that slow, and was not preceded closely by another on either end.
    std::array<bool, depths> starts_spell{};
  };

  struct Suspicion {
    Subject subject;
    /// Of a bound on the chance that noise gives any subject as many spells.
    double log_chance = 0;
  };

  /// What is left to explain.
  struct Evidence {
    std::vector<Event> events;
    int64_t readings = 0;
  };

  double least_share(size_t depth) const;
  void add_round(const std::vector<Reading>& readings, double usual_rate);
  void add_reading(Event event, double usual_rate);
  /// The median, over the passes so far, of their typical rates.
  double usual_rate_after(double typical_rate);
  std::vector<Subject> subjects_of(const Reading& reading) const;
  std::optional<Suspicion> strongest_suspicion(const Evidence& evidence) const;
  /// Takes the subject's part out of the evidence.
  Finding accuse(const Subject& subject, Evidence& evidence) const;
  void name_suspect(const Subject& subject, const std::vector<Event>& own, Finding& finding) const;
  /// The suspects, and the strongest suspicion that falls short.
  std::pair<std::vector<Finding>, std::optional<Suspicion>> judge() const;

  Standard standard_;
  const std::vector<RankRecord>& ranks_;
  std::vector<int> owner_of_;
  /// Of each owner.
  std::vector<int> first_ranks_;
  std::vector<std::array<int64_t, depths>> last_slow_rounds_;
  int64_t round_ = 0;
  Evidence evidence_;
  std::map<Subject, int64_t> readings_of_;
  /// By host and direction.
  std::map<std::pair<std::string, std::string>, SlowCount> counts_;
  std::vector<double> typical_rates_;
  /// Readings far below the run's usual rate, and the passes that had one.
  int64_t dips_ = 0;
  int64_t passes_with_dips_ = 0;
  /// What those readings, and all, took for one unit of work each.
  double dip_time_ = 0;
  double total_time_ = 0;
};

}  // namespace plumbline
