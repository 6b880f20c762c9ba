#pragma once

#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline {

/// Something that a rank has read about its host, its device or a NIC, with the rule that it must meet.
struct Fact {
  enum class Rule {
    alike,          ///< its text is that of most others
    alike_on_rail,  ///< the same, among the ranks at one position on their hosts
    at_least,       ///< its value against `limit`
    at_most,
    near_median,  ///< its value is within `limit` of the others' median
  };

  /// The check's, which ends in the unit of any value.
  std::string name;
  Rule rule = Rule::alike;
  /// A GPU's UUID or a NIC's name; empty for the host.
  std::string component;
  /// With no text and no value, it could not be read.
  std::string text;
  double value = not_measured;
  double limit = 0;
  std::string limit_source = "a fixed limit";
};

using FactsByRank = std::vector<std::vector<Fact>>;

/// For sending to rank 0.
std::string encode_facts(const std::vector<Fact>& facts);
std::vector<Fact> decode_facts(const std::string& bytes);

/// One or more findings for each name. What cannot be read leaves the verdict as it is, unless other nodes
/// can read it.
std::vector<Finding> judge_facts(const FactsByRank& facts, const std::vector<RankRecord>& ranks);

}  // namespace plumbline
