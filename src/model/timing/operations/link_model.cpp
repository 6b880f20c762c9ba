#include "model/timing/operations/link_model.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace plumbline {
namespace {

/// A switch speeds up no all-reduce of four GPUs, and gives its whole gain from eight.
constexpr double ranks_without_switch_gain = 4;
/// More PCIe devices than this span two sockets.
constexpr int64_t pcie_devices_per_socket = 4;

double tree_depth(double members) { return std::ceil(std::log2(members)); }

}  // namespace

bool is_all_to_all(CollectiveKind kind) {
  return kind == CollectiveKind::all_to_all || kind == CollectiveKind::all_to_allv;
}

bool is_one_message(CollectiveKind kind) {
  return kind == CollectiveKind::pt2pt || kind == CollectiveKind::sendrecv;
}

int64_t ranks_per_node(GroupPlacement group) { return (group.ranks + group.nodes - 1) / group.nodes; }

LinkModel::LinkModel(const Cluster& cluster, const CatalogueConstants& constants) : constants_(constants) {
  if (!cluster.is_gpu) {
    // MPI launches nothing, and has one protocol for large messages.
    constants_.collective_start_seconds = 0;
    constants_.link_ramp_seconds = 0;
    constants_.network_ramp_seconds = 0;
  }
  if (!cluster.catalogue) {
    return;
  }
  const CatalogueDevice& device = *cluster.catalogue;
  link_bytes_per_second_ = device.link_bytes_per_second;
  rail_bytes_per_second_ = device.node_network_bytes_per_second * constants.network_efficiency /
                           static_cast<double>(cluster.devices_per_node);
  mesh_peers_ = device.link_mesh ? device.devices_per_node - 1 : 0;
  pcie_ = device.link_pcie;
  switch_reduction_gain_ = device.switch_reduction_gain;
  nodes_per_domain_ = std::max<int64_t>(1, device.link_domain_devices / cluster.devices_per_node);
  job_fits_domain_ = cluster.devices <= device.link_domain_devices;
}

GroupPlacement LinkModel::in_domains(GroupPlacement group) const {
  // The nodes of a pair may be anywhere. Otherwise they are neighbours.
  const bool is_compact = group.ranks > std::min<int64_t>(group.nodes, 2) || job_fits_domain_;
  return {group.ranks, is_compact ? (group.nodes + nodes_per_domain_ - 1) / nodes_per_domain_ : group.nodes};
}

double LinkModel::inside_bytes_per_second(CollectiveKind kind, int64_t ranks) const {
  if (pcie_) {
    return link_bytes_per_second_ * (ranks > pcie_devices_per_socket ? constants_.two_socket_pcie_efficiency
                                                                     : constants_.pcie_efficiency);
  }
  const double peers = is_one_message(kind) ? 1 : static_cast<double>(ranks - 1);
  const double usable_share = mesh_peers_ > 0 ? std::min(1.0, peers / static_cast<double>(mesh_peers_)) : 1;
  return link_bytes_per_second_ * usable_share * constants_.link_efficiency;
}

double LinkModel::seconds_per_byte(Call call) const {
  const GroupPlacement group = in_domains(call.group);
  const int64_t local_ranks = ranks_per_node(group);
  const auto ranks = static_cast<double>(group.ranks);
  const auto local = ranks / static_cast<double>(group.nodes);
  // A ring takes the same bytes over every link, and between nodes it is spread over its ranks' rails.
  double inside_share = bus_factor(call.kind, group.ranks);
  double rail_share = is_one_message(call.kind) ? 1 : inside_share / local;
  if (is_all_to_all(call.kind)) {
    inside_share = (local - 1) / ranks;
    rail_share = (ranks - local) / ranks / constants_.all_to_all_network_share;
  }
  if (call.kind == CollectiveKind::all_reduce && group.nodes == 1) {
    inside_share /=
        1 + (switch_reduction_gain_ - 1) * std::clamp(ranks / ranks_without_switch_gain - 1, 0.0, 1.0);
  }
  return std::max(local_ranks > 1 ? inside_share / inside_bytes_per_second(call.kind, local_ranks) : 0,
                  group.nodes > 1 ? rail_share / rail_bytes_per_second_ : 0);
}

double LinkModel::seconds(Call call, double bytes) const {
  const GroupPlacement group = in_domains(call.group);
  const auto ranks = static_cast<double>(group.ranks);
  const auto nodes = static_cast<double>(group.nodes);
  const double ramp_seconds = nodes > 1 ? constants_.network_ramp_seconds : constants_.link_ramp_seconds;
  const auto total = [&](double inside_hops, double network_hops, double transfer_seconds) {
    // The protocol for small messages has half the bandwidth, and the one for large ones starts later.
    return constants_.collective_start_seconds + inside_hops * constants_.link_hop_seconds +
           network_hops * constants_.network_hop_seconds + transfer_seconds +
           std::min(transfer_seconds, ramp_seconds);
  };
  const double transfer_seconds = bytes * seconds_per_byte(call);
  const double crossings = std::min(nodes - 1, 1.0);
  if (is_one_message(call.kind)) {
    return total(1 - crossings, crossings, transfer_seconds);
  }
  if (is_all_to_all(call.kind)) {
    // Messages are posted one after another, and travel at once.
    return total(ranks - 1, crossings, transfer_seconds);
  }
  if (call.kind != CollectiveKind::all_reduce) {
    return total(ranks - nodes, nodes - 1, transfer_seconds);
  }
  // Between two nodes, a tree sends each node's sum over the network once, where a ring sends it twice.
  const double tree_seconds =
      group.nodes == 2 && estimates_two_node_tree_
          ? std::max(transfer_seconds / bus_factor(call.kind, group.ranks),
                     bytes * seconds_per_byte({call.kind, {ranks_per_node(group), 1}}))
          : transfer_seconds;
  return std::min(total(2 * (ranks - nodes), 2 * (nodes - 1), transfer_seconds),
                  total(2 * tree_depth(ranks / nodes), 2 * tree_depth(nodes),
                        tree_seconds / constants_.tree_share_of_ring));
}

LinkModel LinkModel::fitted(Call call, double latency_seconds, double slope_seconds_per_byte) const {
  LinkModel model = *this;
  model.estimates_two_node_tree_ = false;
  const double latency_scale = latency_seconds / seconds(call, 0);
  model.constants_.collective_start_seconds *= latency_scale;
  model.constants_.link_hop_seconds *= latency_scale;
  model.constants_.network_hop_seconds *= latency_scale;
  if (uses_network(call.group)) {
    model.link_bytes_per_second_ = std::numeric_limits<double>::infinity();
  }
  const double rate_scale = model.seconds_per_byte(call) / slope_seconds_per_byte;
  model.link_bytes_per_second_ *= rate_scale;
  model.rail_bytes_per_second_ *= rate_scale;
  return model;
}

}  // namespace plumbline
