#include "profile/hosts.hpp"

#include <map>

namespace plumbline::inline profile {

Hosts::Hosts(const std::vector<RankRecord>& records) {
  std::map<std::string, int> numbers;
  for (int rank = 0; rank < std::ssize(records); ++rank) {
    const int host = numbers.try_emplace(records[rank].host, count()).first->second;
    ranks.resize(numbers.size());
    host_of.push_back(host);
    local_rank_of.push_back(static_cast<int>(ranks[host].size()));
    ranks[host].push_back(rank);
  }
}

}  // namespace plumbline::inline profile
