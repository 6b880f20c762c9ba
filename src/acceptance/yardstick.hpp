#pragma once

#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline {

/// What a rate is held against.
struct Yardstick {
  double expected = not_measured;
  /// A rate below this fails. 0 is no yardstick.
  double least = 0;
  /// "peers", "catalogue", "port rate", "links", "fixed", "baseline" or "expect".
  std::string basis;
  /// Where `least` comes from, in words.
  std::string source;
};

/// How one check's rates are judged.
struct Standard {
  std::string check;
  /// "B/s" or "FLOP/s".
  std::string unit;
  /// The share by which a rate may be below its peers'.
  double tolerance = 0;
  Yardstick floor;

  double least_among(double peers_median) const { return peers_median * (1 - tolerance); }
  Yardstick among_peers(double median) const;
  /// What a rate that passed is shown against: its floor, if it has one. NaN is a rate without peers.
  Yardstick shown_for_pass(double peers_median) const;
  /// It fails if `rate` is below the yardstick's least.
  Finding finding(double rate, const Yardstick& yardstick) const;
};

/// The greater of two middle values, so that one slow member of two does not lower it. NaN for none.
double upper_median(std::vector<double> values);

/// "20.0% below the peers' median".
std::string shortfall_text(double rate, const Yardstick& yardstick);

}  // namespace plumbline
