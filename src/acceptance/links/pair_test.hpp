#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <vector>

#include "acceptance/yardstick.hpp"
#include "workload/operations/pairing.hpp"

namespace plumbline {

/// What one directed pair of ranks gave in one round.
struct LinkReading {
  /// NaN if it could not run.
  float bytes_per_second = 0;
  int32_t measurement = -1;
  bool is_wrong = false;
};

/// How often a slow link is measured again beside other pairs, before it is measured alone.
constexpr int concurrent_retests = 2;

/// Small, since a full matrix has millions.
struct Link {
  RankPair pair;
  /// Its fastest reading, or a wrong one.
  LinkReading best;
  int16_t round = 0;
  int8_t readings = 1;
  /// Slow beside others, in a fabric where such links were found sound when alone.
  bool is_excused = false;
  /// A retest of it could not run.
  bool is_cut_short = false;

  bool is_measured() const { return !std::isnan(best.bytes_per_second); }
  /// Ten times too slow, which neither noise nor congestion explains.
  bool is_far_below(double least) const { return best.bytes_per_second < least / 10; }
  /// One slow reading accuses nobody, unless it is far too slow and there was no time for another.
  bool is_proven_below(double least) const {
    return best.is_wrong || (is_cut_short ? is_far_below(least)
                                          : best.bytes_per_second < least && readings > 1 && !is_excused);
  }
  /// Whether it was slow every time that it ran beside other pairs.
  bool was_always_slow_beside_others() const { return is_excused || readings > 1 + concurrent_retests; }
};

/// Measures these pairs at once, and answers in their order.
using RoundMeter = std::function<std::vector<LinkReading>(const std::vector<RankPair>&)>;

/// Up to this many nodes, every pair is measured by default.
constexpr int most_nodes_for_all_pairs = 64;

/// How many others each node meets by default.
int usual_partners(int nodes, bool is_quick);

/// The bandwidth between nodes, from each rank to the rank at the same position on the other node.
class PairTest {
 public:
  /// `hosts` lists each node's ranks.
  PairTest(std::vector<std::vector<int>> hosts, int partners);

  int sweep_rounds() const { return 2 * partners_; }
  /// With every retest that could be needed.
  int most_rounds() const;

  /// Each node meets its partners, one direction after the other. Later cycles choose other partners.
  void sweep(const RoundMeter& meter, int cycle = 0);
  /// Measures the slow links again: beside each other as before, and at last one pair of nodes at a time.
  void retest(const Standard& standard, const RoundMeter& meter);

  const std::vector<Link>& links() const { return links_; }
  /// The median over ranks of the rate that each reaches with its faster partners. The median over links
  /// would not do: one slow node of four slows half of them.
  double typical_rate() const;

 private:
  /// The links from one node to another, as a range of `links_`. Their rails run together, as they share
  /// ports.
  using Visit = std::pair<size_t, size_t>;

  std::vector<Visit> slow_visits(double least, double least_among_peers) const;
  void measure_again(const std::vector<Visit>& visits, const RoundMeter& meter);
  void retest_alone(std::vector<Visit> visits, double least, const RoundMeter& meter);
  float slowest_of(const Visit& visit) const;

  std::vector<std::vector<int>> hosts_;
  std::vector<int> host_of_;
  int partners_;
  std::vector<Link> links_;
};

}  // namespace plumbline
