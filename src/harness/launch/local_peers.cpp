#include "harness/launch/local_peers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <fstream>

#include "core/text.hpp"

namespace plumbline::inline harness {
namespace {

struct ProcessStatus {
  std::string program;
  /// The state letter that ps shows. X means that there is no such process.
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

/// Says how the process has halted, or returns null if it is running.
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

LocalPeers::LocalPeers(int own_rank, const std::vector<RankRecord>& ranks,
                       const std::vector<int64_t>& process_ids)
    : own_rank_(own_rank) {
  const std::string program = status_of(process_ids[own_rank]).program;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    hosts_.push_back(ranks[rank].host);
    // The process id of a rank in another container means nothing here.
    if (rank != own_rank && ranks[rank].host == ranks[own_rank].host && !program.empty() &&
        status_of(process_ids[rank]).program == program) {
      neighbours_[rank] = process_ids[rank];
    }
  }
}

std::string LocalPeers::name_of(int rank) const {
  return fmt::format("rank {} on {}", rank, hosts_.at(rank));
}

bool LocalPeers::reports_for_host() const {
  if (hosts_.empty()) {
    return own_rank_ == 0;
  }
  const auto halted_below = std::ranges::count_if(neighbours_, [&](const auto& other) {
    return other.first < own_rank_ && halt_of(other.second) != nullptr;
  });
  return halted_below == std::count(hosts_.begin(), hosts_.begin() + own_rank_, hosts_[own_rank_]);
}

std::string LocalPeers::describe_halted() const {
  std::vector<std::string> findings;
  for (const auto& [rank, process_id] : neighbours_) {
    if (const char* halt = halt_of(process_id)) {
      findings.push_back(fmt::format("{} {}", name_of(rank), halt));
    }
  }
  return join(findings, ", ");
}

}  // namespace plumbline::inline harness
