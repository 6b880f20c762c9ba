#pragma once

#include <cstdint>

#include "model/cluster.hpp"
#include "model/timing/operations/catalogue_constants.hpp"
#include "workload/operations/collective.hpp"

namespace plumbline {

/// A collective without its size.
struct Call {
  CollectiveKind kind = CollectiveKind::all_reduce;
  GroupPlacement group;

  auto operator<=>(const Call&) const = default;
};

bool is_all_to_all(CollectiveKind kind);
/// pt2pt and sendrecv, whose messages each take one link.
bool is_one_message(CollectiveKind kind);
/// On the fullest node.
int64_t ranks_per_node(GroupPlacement group);

/// The two-level model of a collective: the links inside a node, and a rail for each device between nodes.
/// A node's devices all communicate at once, so a rail is one device's share of its NICs. The levels
/// work as a pipeline, and the slower one sets the pace.
class LinkModel {
 public:
  /// Without a catalogue entry it has only the form of a model, and must be fitted.
  LinkModel(const Cluster& cluster, const CatalogueConstants& constants);

  double seconds(Call call, double bytes) const;
  /// What each further byte of a large buffer adds.
  double seconds_per_byte(Call call) const;
  /// Whether the group uses the NICs, and not a link that joins several nodes.
  bool uses_network(GroupPlacement group) const { return in_domains(group).nodes > 1; }

  /// The model that gives `call` this latency and this slope. Fitted between nodes, it has only that level.
  LinkModel fitted(Call call, double latency_seconds, double slope_seconds_per_byte) const;

 private:
  /// The placement with each domain of the link as one node.
  GroupPlacement in_domains(GroupPlacement group) const;
  double inside_bytes_per_second(CollectiveKind kind, int64_t ranks) const;

  CatalogueConstants constants_;
  double link_bytes_per_second_ = 1;
  double rail_bytes_per_second_ = 1;
  /// Of a full node; 0 unless the link is a mesh.
  int64_t mesh_peers_ = 0;
  bool pcie_ = false;
  double switch_reduction_gain_ = 1;
  int64_t nodes_per_domain_ = 1;
  bool job_fits_domain_ = false;
  /// A fitted model follows its curve, whichever algorithm made it.
  bool estimates_two_node_tree_ = true;
};

}  // namespace plumbline
