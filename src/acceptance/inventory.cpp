#include "acceptance/inventory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "acceptance/yardstick.hpp"
#include "core/json/json.hpp"
#include "core/text.hpp"

namespace plumbline {
namespace {

struct Witness {
  const Fact* fact;
  std::string host;
  /// Only those of one class have to be alike.
  int likeness_class;
};

using Witnesses = std::vector<Witness>;

Threshold threshold_of(const Fact& fact) {
  switch (fact.rule) {
    case Fact::Rule::alike: return {.source = "the same as on most peers"};
    case Fact::Rule::alike_on_rail: return {.source = "the same as on most peers of its rail"};
    case Fact::Rule::at_least:
      return {fact.limit, fmt::format("at least {:g}, {}", fact.limit, fact.limit_source)};
    case Fact::Rule::at_most:
      return {fact.limit, fmt::format("at most {:g}, {}", fact.limit, fact.limit_source)};
    case Fact::Rule::near_median: break;
  }
  return {fact.limit, fmt::format("within {:g} of the peers' median, {}", fact.limit, fact.limit_source)};
}

Finding failure_of(const Witness& witness, std::string remark) {
  const Fact& fact = *witness.fact;
  return {.check = {.name = fact.name,
                    .outcome = outcome::fail,
                    .hosts = witness.host,
                    .component = fact.component},
          .remark = std::move(remark),
          .blames = fact.component.empty() ? "node" : "device",
          .threshold = threshold_of(fact)};
}

void find_unlike(const Witnesses& witnesses, std::vector<Finding>& failures) {
  std::map<std::string, Witnesses> by_text;
  for (const Witness& witness : witnesses) {
    by_text[witness.fact->text].push_back(witness);
  }
  const auto size_of = [](const auto& entry) { return entry.second.size(); };
  const auto usual = std::ranges::max_element(by_text, {}, size_of);
  if (std::ranges::count(by_text, usual->second.size(), size_of) > 1) {
    std::vector<std::string> parts;
    parts.reserve(by_text.size());
    for (const auto& [text, group] : by_text) {
      parts.push_back(fmt::format("{} on {}", text, group.front().host));
    }
    failures.push_back({{.name = witnesses.front().fact->name, .outcome = outcome::fail, .basis = "peers"},
                        join(parts, ", ") + "; with no majority, the right one cannot be told"});
    return;
  }
  for (const Witness& witness : witnesses) {
    if (witness.fact->text != usual->first) {
      failures.push_back(
          failure_of(witness, fmt::format("{}, where most have {}", witness.fact->text, usual->first)));
      failures.back().check.basis = "peers";
    }
  }
}

std::vector<Finding> find_out_of_limits(const Witnesses& witnesses, bool are_all_read) {
  std::vector<double> values;
  std::set<std::string> hosts;
  for (const Witness& witness : witnesses) {
    values.push_back(witness.fact->value);
    hosts.insert(witness.host);
  }
  const double median = upper_median(values);
  std::vector<Finding> failures;
  for (const Witness& witness : witnesses) {
    const Fact& fact = *witness.fact;
    const bool is_relative = fact.rule == Fact::Rule::near_median;
    const double value = is_relative ? std::abs(fact.value - median) : fact.value;
    const bool is_floor = fact.rule == Fact::Rule::at_least;
    if (is_floor ? value < fact.limit : value > fact.limit) {
      const std::string figures =
          fmt::format("{:g}{}, and at {} {:g} is expected", value, is_relative ? " from the median" : "",
                      is_floor ? "least" : "most", fact.limit);
      Finding& failure = failures.emplace_back(failure_of(witness, fact.text.empty() ? figures : fact.text));
      failure.check.measured = value;
      failure.check.expected = fact.limit;
      if (is_relative && witnesses.size() == 2) {
        failure.blames.clear();
        failure.remark += "; two nodes cannot be told apart";
      }
    }
  }
  if (are_all_read && failures.size() == witnesses.size() && hosts.size() > 1) {
    failures = {{{.name = failures.front().check.name, .outcome = outcome::fail},
                 failures.front().remark + ", on every node"}};
  }
  return failures;
}

std::vector<Finding> judge_name(const std::string& name, Witnesses witnesses) {
  const Fact::Rule rule = witnesses.front().fact->rule;
  const bool is_textual = rule == Fact::Rule::alike || rule == Fact::Rule::alike_on_rail;
  const auto is_unread = [&](const Witness& witness) {
    return is_textual ? witness.fact->text.empty() : std::isnan(witness.fact->value);
  };
  std::map<std::string, int> unread_by_host;
  for (const Witness& witness : witnesses) {
    unread_by_host[witness.host] += is_unread(witness) ? 1 : 0;
  }
  const size_t unread = std::erase_if(witnesses, is_unread);
  std::vector<Finding> findings;
  if (is_textual) {
    std::map<int, Witnesses> classes;
    for (const Witness& witness : witnesses) {
      classes[witness.likeness_class].push_back(witness);
    }
    for (const auto& [number, members] : classes) {
      find_unlike(members, findings);
    }
  } else {
    findings = find_out_of_limits(witnesses, unread == 0);
  }
  if (unread > 0) {
    // What no node shows is a limit of the platform. What only some fail to show may be their fault.
    const auto [best, worst] =
        std::ranges::minmax_element(unread_by_host, {}, [](const auto& entry) { return entry.second; });
    const bool is_uneven = best->second < worst->second;
    findings.push_back(
        unmeasured(name,
                   fmt::format("{} of {} could not be read{}", unread, unread + witnesses.size(),
                               is_uneven ? ", most of all on " + worst->first : ""),
                   is_uneven));
  }
  if (findings.empty()) {
    findings.push_back(
        {{.name = name, .outcome = outcome::pass}, is_textual ? witnesses.front().fact->text : ""});
  }
  for (Finding& finding : findings) {
    if (finding.check.outcome != outcome::not_measured && finding.threshold.source.empty()) {
      finding.threshold = threshold_of(*witnesses.front().fact);
    }
  }
  return findings;
}

}  // namespace

std::string encode_facts(const std::vector<Fact>& facts) {
  Json rows = Json::array();
  for (const Fact& fact : facts) {
    rows.push_back(
        {fact.name, fact.rule, fact.component, fact.text, fact.value, fact.limit, fact.limit_source});
  }
  return rows.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<Fact> decode_facts(const std::string& bytes) {
  const auto number = [](const Json& value) { return value.is_null() ? not_measured : value.get<double>(); };
  std::vector<Fact> facts;
  for (const Json& row : Json::parse(bytes)) {
    facts.push_back({row[0], row[1], row[2], row[3], number(row[4]), number(row[5]), row[6]});
  }
  return facts;
}

std::vector<Finding> judge_facts(const FactsByRank& facts, const std::vector<RankRecord>& ranks) {
  std::vector<std::string> names;
  std::map<std::string, Witnesses> by_name;
  std::map<std::string, int> ranks_seen;
  for (size_t rank = 0; rank < facts.size(); ++rank) {
    const int rail = ranks_seen[ranks[rank].host]++;
    for (const Fact& fact : facts[rank]) {
      if (!by_name.contains(fact.name)) {
        names.push_back(fact.name);
      }
      by_name[fact.name].push_back(
          {&fact, ranks[rank].host, fact.rule == Fact::Rule::alike_on_rail ? rail : 0});
    }
  }
  std::vector<Finding> findings;
  for (const std::string& name : names) {
    const std::vector<Finding> own = judge_name(name, by_name[name]);
    findings.insert(findings.end(), own.begin(), own.end());
  }
  return findings;
}

}  // namespace plumbline
