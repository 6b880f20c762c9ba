#pragma once

#include <fmt/core.h>

#include <string>
#include <vector>

#include "acceptance/findings.hpp"

namespace plumbline {

/// Nodes n0, n1... with `rails` ranks each. With `leaf_nodes`, so many of them share a switch.
inline std::vector<RankRecord> ranks_of(int nodes, int rails = 1, int leaf_nodes = 0) {
  std::vector<RankRecord> ranks;
  for (int rank = 0; rank < nodes * rails; ++rank) {
    const int node = rank / rails;
    ranks.push_back(
        {.host = fmt::format("n{}", node),
         .device_kind = rails > 1 ? "gpu" : "cpu",
         .device = "device",
         .device_uuid = rails > 1 ? fmt::format("GPU-{}", rank) : "",
         .nic = rails > 1 ? fmt::format("mlx5_{}", rank % rails) : "",
         .topology = leaf_nodes > 0 ? fmt::format("spine.leaf{}.n{}", node / leaf_nodes, node) : ""});
  }
  return ranks;
}

inline Run run_with(const std::vector<Finding>& findings) {
  Run run;
  FindingLog log({});
  log.add(findings);
  log.write_to(run);
  return run;
}

/// "device n1 GPU-3" for each suspect, after the verdict.
inline std::vector<std::string> verdict_of(const Run& run) {
  std::vector<std::string> lines{run.verdict};
  for (const SuspectRecord& suspect : run.suspects) {
    lines.push_back(suspect.kind + " " + suspect.hosts + (suspect.component.empty() ? "" : " ") +
                    suspect.component);
  }
  return lines;
}

inline std::vector<std::string> verdict_of(const std::vector<Finding>& findings) {
  return verdict_of(run_with(findings));
}

}  // namespace plumbline
