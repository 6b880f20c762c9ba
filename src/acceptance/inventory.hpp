#pragma once

#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline::inline acceptance {

/// Something that a rank has read about its host, its device or a NIC, with the rule that it must meet.
struct Fact {
  enum class Rule {
    alike,          ///< its text must match the majority's
    alike_on_rail,  ///< likewise, among the ranks with the same local rank
    at_least,       ///< its value is compared with `limit`
    at_most,
    near_median,  ///< its value is within `limit` of the others' median
  };

  /// The check's name, which ends in the value's unit.
  std::string name;
  Rule rule = Rule::alike;
  /// A GPU's UUID or a NIC's name; empty for the host.
  std::string component;
  /// If there is neither text nor a value, the fact could not be read.
  std::string text;
  double value = not_measured;
  double limit = 0;
  std::string limit_source = "a fixed limit";
};

using FactsByRank = std::vector<std::vector<Fact>>;

std::string encode_facts(const std::vector<Fact>& facts);
std::vector<Fact> decode_facts(const std::string& bytes);

/// Gives at least one finding for each name. A fact that no node can read does not affect the verdict.
std::vector<Finding> judge_facts(const FactsByRank& facts, const std::vector<RankRecord>& ranks);

}  // namespace plumbline::inline acceptance
