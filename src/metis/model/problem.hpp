#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/metis_clusterfile.hpp"
#include "formats/metis_layer_profile.hpp"

// Metis (Um et al., USENIX ATC 2024) works in milliseconds and in MB of 2^20 bytes, and so does this folder.

namespace plumbline::inline metis {

/// Metis's flags. Those left out come from the profiles.
struct MetisSettings {
  int64_t global_batch_size = 0;
  int64_t hidden_size = 0;
  int64_t sequence_length = 0;
  int64_t vocab_size = 0;
  std::optional<int64_t> layers;
  std::optional<int64_t> max_tp;
  std::optional<int64_t> max_batch_size;
  /// The profile that gives the parameter sizes and the optimizer's and the batch generator's times.
  std::optional<std::string> lead_file;
};

struct MetisProblem {
  /// The nodes that have one type of GPU, in the hostfile's order.
  struct NodeGroup {
    std::string name;
    std::vector<MetisNode> nodes;
    int64_t gpus = 0;
    double slowest_bandwidth = 0;
  };

  /// They are sorted by name.
  std::vector<NodeGroup> types;
  int64_t gpus = 0;
  /// The node on the hostfile's first line.
  MetisNode first_node;
  std::map<MetisProfileKey, MetisProfile> profiles;
  /// See MetisSettings::lead_file.
  MetisProfileKey lead;

  int64_t layers = 0;
  int64_t global_batch_size = 0;
  int64_t hidden_size = 0;
  int64_t sequence_length = 0;
  int64_t vocab_size = 0;
  int64_t max_tp = 0;
  int64_t max_batch_size = 0;

  /// Twice the lead file's optimizer time, as in Metis.
  double update_ms = 0;
  double batch_generator_ms = 0;
  double first_parameter_bytes = 0;
  /// Metis uses layer 1's size for every layer but the first and the last.
  double middle_parameter_bytes = 0;
  double last_parameter_bytes = 0;

  /// A placeholder for missing profiles, set only to diagnose why there is no plan.
  std::optional<MetisProfile> stand_in;
};

/// Throws InputError where the cluster, the profiles and the settings disagree.
MetisProblem make_metis_problem(const std::vector<MetisNode>& nodes,
                                std::map<MetisProfileKey, MetisProfile> profiles,
                                const MetisSettings& settings);

/// Gives every node the lead file's GPU type and the first node's bandwidth, as the homogeneous variant does.
MetisProblem as_homogeneous(MetisProblem problem);

struct MetisStrategy {
  int64_t dp = 1;
  int64_t tp = 1;

  int64_t gpus() const { return dp * tp; }
  auto operator<=>(const MetisStrategy&) const = default;
};

struct MetisPlan {
  /// Indices of MetisProblem::types. Ranks are all GPUs of the first, then of the second, and so on.
  std::vector<size_t> node_sequence;
  /// A stage takes the next dp x tp ranks.
  std::vector<MetisStrategy> strategies;
  /// The number of micro-batches.
  int64_t batches = 1;
  /// The stages' boundaries, so there is one more than there are stages.
  std::vector<int64_t> layer_partition;
  /// Metis computes some plans' cost from their first stage alone. Setting this reproduces such a figure.
  std::optional<int64_t> stages_costed;

  auto operator<=>(const MetisPlan&) const = default;
};

}  // namespace plumbline::inline metis
