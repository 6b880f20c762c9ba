#include "acceptance/exclusions.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/text.hpp"

namespace plumbline {
namespace {

/// A topology address ends in the node's name, which need not be its host's.
std::map<std::string, std::string> slurm_names(const Run& run) {
  std::map<std::string, std::string> names;
  std::map<std::string, std::set<std::string>> hosts_by_name;
  for (const RankRecord& rank : run.ranks) {
    const std::string name = rank.topology.substr(rank.topology.rfind('.') + 1);
    if (!name.empty() && !("." + rank.topology).ends_with("." + rank.host)) {
      names[rank.host] = name;
    }
    hosts_by_name[name].insert(rank.host);
  }
  // A launcher may have copied one node's address to the others.
  std::erase_if(names, [&](const auto& entry) { return hosts_by_name[entry.second].size() > 1; });
  return names;
}

}  // namespace

std::vector<Exclusion> exclusions(const Run& run) {
  const std::map<std::string, std::string> names = slurm_names(run);
  std::set<std::string> excluded;
  std::vector<Exclusion> list;
  const auto exclude = [&](const std::string& host, const SuspectRecord& suspect) {
    if (excluded.insert(host).second) {
      list.push_back({names.contains(host) ? names.at(host) : host, &suspect});
    }
  };

  std::map<std::string, int> links_of;
  for (const SuspectRecord& suspect : run.suspects) {
    for (const std::string& host : split(suspect.hosts, ',')) {
      if (suspect.kind == "link") {
        ++links_of[host];
      } else {
        exclude(host, suspect);
      }
    }
  }
  for (const SuspectRecord& suspect : run.suspects) {
    const std::vector<std::string> ends = split(suspect.hosts, ',');
    if (!ends.empty() &&
        std::ranges::none_of(ends, [&](const auto& host) { return excluded.contains(host); })) {
      exclude(*std::ranges::max_element(ends, {}, [&](const auto& host) { return links_of[host]; }), suspect);
    }
  }
  return list;
}

}  // namespace plumbline
