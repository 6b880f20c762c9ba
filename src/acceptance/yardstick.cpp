#include "acceptance/yardstick.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/units.hpp"

namespace plumbline {

Yardstick Standard::among_peers(double median) const {
  return {median, least_among(median), "peers",
          fmt::format("the peers' median, less {:g}%", 100 * tolerance)};
}

Yardstick Standard::shown_for_pass(double peers_median) const {
  if (std::isnan(peers_median)) {
    return floor.least > 0 ? floor : Yardstick{.source = "none, as it has neither peers nor a floor"};
  }
  if (floor.least <= 0) {
    return among_peers(peers_median);
  }
  Yardstick both = floor;
  both.source += "; also " + among_peers(peers_median).source;
  return both;
}

Finding Standard::finding(double rate, const Yardstick& yardstick) const {
  return {.check = {.name = check,
                    .outcome = rate < yardstick.least ? outcome::fail : outcome::pass,
                    .measured = rate,
                    .expected = yardstick.expected,
                    .unit = unit,
                    .basis = yardstick.basis},
          .threshold = {yardstick.least > 0 ? yardstick.least : not_measured, yardstick.source}};
}

double upper_median(std::vector<double> values) {
  if (values.empty()) {
    return not_measured;
  }
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::string shortfall_text(double rate, const Yardstick& yardstick) {
  const std::string& basis = yardstick.basis;
  return fmt::format("{} below {}", format_percent(1 - rate / yardstick.expected),
                     basis == "peers"      ? "the peers' median"
                     : basis == "baseline" ? "the baseline"
                     : basis == "expect"   ? "the floor of --expect"
                     : basis == "fixed"    ? "the fixed floor"
                                           : "the floor from the " + basis);
}

}  // namespace plumbline
