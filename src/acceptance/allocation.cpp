#include "acceptance/allocation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "acceptance/links/unresponsive.hpp"
#include "core/text.hpp"
#include "profile/hosts.hpp"

namespace plumbline::inline acceptance {

Allocation read_allocation(const std::function<const char*(const char*)>& variable) {
  const auto text = [&](const char* name) { return variable(name) != nullptr ? variable(name) : ""; };
  const auto count = [&](const char* name) {
    return std::max<int64_t>(to_integer(text(name)).value_or(0), 0);
  };
  // srun may replace the node counts with its step's, but leaves the job's node list unchanged.
  const int64_t nodes = std::max<int64_t>({count("SLURM_JOB_NUM_NODES"), count("SLURM_NNODES"),
                                           std::ssize(expand_host_list(text("SLURM_JOB_NODELIST")))});
  const int64_t tasks = count("SLURM_NTASKS");
  if (const int64_t world = count("WORLD_SIZE"); world > tasks) {
    return {nodes, world, nodes > 0 ? "Slurm's allocation and WORLD_SIZE" : "WORLD_SIZE"};
  }
  return {nodes, tasks, "Slurm's allocation"};
}

std::vector<Finding> judge_allocation(const Allocation& allocation, const std::vector<RankRecord>& ranks) {
  constexpr const char* check = "allocation";
  // A GPU node may be allocated a task per core but needs only a rank per GPU, which `coverage` checks.
  const int64_t tasks = ranks.front().device_kind == "gpu" && allocation.nodes > 0 ? 0 : allocation.tasks;
  std::vector<std::string> parts;
  if (tasks > allocation.nodes) {
    parts.push_back(counted(tasks, "rank"));
  }
  if (allocation.nodes > 0) {
    parts.push_back(counted(allocation.nodes, "node"));
  }
  if (parts.empty()) {
    return {};
  }
  const std::string wanted = join(parts, " on ");
  Finding finding = passed(check, fmt::format("{}, from {}", wanted, allocation.source));
  if (const int64_t nodes = Hosts(ranks).count(); nodes < allocation.nodes || std::ssize(ranks) < tasks) {
    finding.check.outcome = outcome::not_measured;
    finding.remark = fmt::format(
        "the launch has {} on {}, and should have {}. Start it on all of them with srun or mpirun, or give "
        "--nodes {} to test only a part",
        counted(std::ssize(ranks), "rank"), counted(nodes, "node"), wanted, nodes);
  }
  return {finding};
}

}  // namespace plumbline::inline acceptance
