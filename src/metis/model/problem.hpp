#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/metis_clusterfile.hpp"
#include "formats/metis_layer_profile.hpp"

// Metis (Um et al., USENIX ATC 2024) works in milliseconds and in MB of 2^20 bytes, and so does this folder.

namespace plumbline {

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

/// All nodes with one type of GPU.
struct MetisGpuType {
  std::string name;
  /// In the hostfile's order.
  std::vector<MetisNode> nodes;
  int64_t gpus = 0;
  double slowest_bandwidth = 0;
};

struct MetisProblem {
  /// In order of their names.
  std::vector<MetisGpuType> types;
  int64_t gpus = 0;
  /// The hostfile's first line.
  MetisNode first_node;
  std::map<MetisProfileKey, MetisProfile> profiles;
  MetisProfileKey lead;

  int64_t layers = 0;
  int64_t global_batch_size = 0;
  int64_t hidden_size = 0;
  int64_t sequence_length = 0;
  int64_t vocab_size = 0;
  int64_t max_tp = 0;
  int64_t max_batch_size = 0;

  /// Twice the lead file's, as in Metis.
  double update_ms = 0;
  double batch_generator_ms = 0;
  double first_parameter_bytes = 0;
  /// Layer 1's, for every layer but the first and the last.
  double middle_parameter_bytes = 0;
  double last_parameter_bytes = 0;

  /// For finding out why there is no plan: what takes the place of a missing profile.
  std::optional<MetisProfile> stand_in;

  /// Null if it is missing.
  const MetisProfile* find(const MetisProfileKey& key) const;
};

/// Throws InputError where the cluster, the profiles and the settings disagree.
MetisProblem make_metis_problem(const std::vector<MetisNode>& nodes,
                                std::map<MetisProfileKey, MetisProfile> profiles,
                                const MetisSettings& settings);

/// The same GPUs as Metis's homogeneous variant sees them: of the lead type, with the first node's bandwidth.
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
  /// One more than the stages.
  std::vector<int64_t> layer_partition;
  /// Metis prices some plans by their first stage alone. This reproduces such a figure.
  std::optional<int64_t> stages_costed;

  auto operator<=>(const MetisPlan&) const = default;
};

}  // namespace plumbline
