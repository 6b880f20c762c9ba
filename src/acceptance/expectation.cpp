#include "acceptance/expectation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/units.hpp"

namespace plumbline::inline acceptance {

Expectation Standard::among_peers(double median) const {
  return {median, least_among(median), "peers",
          fmt::format("the peers' median, less {:g}%", 100 * tolerance)};
}

Expectation Standard::shown_for_pass(double peers_median) const {
  if (std::isnan(peers_median)) {
    return floor.least > 0 ? floor : Expectation{.source = "none, as it has neither peers nor a floor"};
  }
  if (floor.least <= 0) {
    return among_peers(peers_median);
  }
  Expectation both = floor;
  both.source += "; also " + among_peers(peers_median).source;
  return both;
}

Finding Standard::finding(double rate, const Expectation& expectation) const {
  return {.check = {.name = check,
                    .outcome = rate < expectation.least ? outcome::fail : outcome::pass,
                    .measured = rate,
                    .expected = expectation.expected,
                    .unit = unit,
                    .basis = expectation.basis},
          .threshold = {expectation.least > 0 ? expectation.least : not_measured, expectation.source}};
}

double upper_median(std::vector<double> values) {
  if (values.empty()) {
    return not_measured;
  }
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

std::string shortfall_text(double rate, const Expectation& expectation) {
  const std::string& basis = expectation.basis;
  return fmt::format("{} below {}", format_percent(1 - rate / expectation.expected),
                     basis == "peers"      ? "the peers' median"
                     : basis == "baseline" ? "the baseline"
                     : basis == "expect"   ? "the floor of --expect"
                     : basis == "fixed"    ? "the fixed floor"
                                           : "the floor from the " + basis);
}

}  // namespace plumbline::inline acceptance
