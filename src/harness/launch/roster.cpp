#include "harness/launch/roster.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "core/text.hpp"

namespace plumbline {
namespace {

struct ProcessStatus {
  std::string program;
  /// As in ps; X for a process that is not there.
  char state = 'X';
};

ProcessStatus status_of(int64_t process_id) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", process_id)), line);
  const size_t open = line.find('(');
  const size_t close = line.rfind(") ");
  return open < close && close != std::string::npos
             ? ProcessStatus{line.substr(open, close - open), line[close + 2]}
             : ProcessStatus{};
}

/// Null while it runs.
const char* halt_of(int64_t process_id) {
  switch (status_of(process_id).state) {
    case 'T':
    case 't': return "is stopped";
    case 'Z':
    case 'X': return "has exited";
    default: return nullptr;
  }
}

}  // namespace

Roster::Roster(int own_rank, const std::vector<RankRecord>& ranks, const std::vector<int64_t>& process_ids)
    : own_rank_(own_rank) {
  const std::string program = status_of(process_ids[own_rank]).program;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    hosts_.push_back(ranks[rank].host);
    // A rank in another container has an id that means nothing here.
    if (rank != own_rank && ranks[rank].host == ranks[own_rank].host && !program.empty() &&
        status_of(process_ids[rank]).program == program) {
      neighbours_.push_back({rank, process_ids[rank]});
    }
  }
}

std::string Roster::name_of(int rank) const { return fmt::format("rank {} on {}", rank, hosts_.at(rank)); }

bool Roster::speaks_for_host() const {
  if (hosts_.empty()) {
    return own_rank_ == 0;
  }
  const auto halted_below = std::count_if(
      neighbours_.begin(), neighbours_.end(),
      [&](const Neighbour& other) { return other.rank < own_rank_ && halt_of(other.process_id) != nullptr; });
  return halted_below == std::count(hosts_.begin(), hosts_.begin() + own_rank_, hosts_[own_rank_]);
}

std::string Roster::describe_halted() const {
  std::vector<std::string> findings;
  for (const Neighbour& other : neighbours_) {
    if (const char* halt = halt_of(other.process_id)) {
      findings.push_back(fmt::format("{} {}", name_of(other.rank), halt));
    }
  }
  return join(findings, ", ");
}

}  // namespace plumbline
