#include "hardware/topology.hpp"

#include <algorithm>
#include <stdexcept>

#include "core/counts.hpp"
#include "core/error.hpp"

namespace plumbline::inline hardware {

void Topology::set_network_rate(double node_bytes_per_second) {
  for (size_t level = 1; level < levels.size(); ++level) {
    levels[level].bytes_per_second = node_bytes_per_second;
  }
}

void Topology::use_gpu(GpuSpec spec, std::optional<int64_t> built_node_devices) {
  const int64_t usual = spec.devices_per_node;
  const int64_t built = std::min(built_node_devices.value_or(usual), usual);
  nics_per_node = std::max<int64_t>(1, spec.nics_per_node * built / usual);
  mesh_peers = spec.link_mesh ? built - 1 : 0;
  link().devices = spec.link_domain_devices;
  link().bytes_per_second = spec.link_bytes_per_second;
  if (spec.link_mesh && built < usual) {
    link().bytes_per_second *=
        static_cast<double>(std::max<int64_t>(1, built - 1)) / static_cast<double>(usual - 1);
  }
  set_network_rate(spec.node_network_bytes_per_second *
                   (static_cast<double>(nics_per_node) / static_cast<double>(spec.nics_per_node)));
  gpu = std::move(spec);
}

void Topology::add_tier(const Tier& tier) {
  if (levels.size() == most_levels) {
    throw std::logic_error("a topology has more levels than a span can hold");
  }
  const Level& below = levels[levels.size() - 2];
  if (const int64_t unit = largest_unit_devices(); tier.devices_below % unit != 0) {
    throw InputError("--{} {} would split {} of {} GPUs; use a multiple of that, such as {}",
                     tier.size_option, tier.devices_below,
                     unit == devices_per_node ? "a node" : "each " + below.name, unit,
                     round_up(tier.devices_below, unit))
        .about({tier.size_option});
  }
  levels.back().devices = tier.devices_below;
  const Level& top = levels.back();
  levels.push_back({tier.name, 0, top.bytes_per_second, top.latency_seconds, tier.oversubscription});
}

Span Topology::place(GroupPlacement group) const {
  Span span{group};
  for (size_t level = 0; level + 1 < levels.size(); ++level) {
    span.units.at(level) =
        ceil_div(group.nodes, std::max<int64_t>(1, levels[level].devices / devices_per_node));
  }
  // The nodes of a pair, such as two pipeline stages, may be in any NVLink domains.
  if (group.ranks <= 2 && devices > link().devices) {
    span.units[0] = group.nodes;
  }
  return span;
}

Span Topology::place(const RankGroups& groups) const {
  Span span = place(groups.on_nodes_of(devices_per_node));
  for (size_t level = groups.size > 2 ? 0 : 1; level + 1 < levels.size(); ++level) {
    if (levels[level].devices >= devices_per_node) {
      span.units.at(level) = std::max(span.units.at(level), groups.units_spanned(levels[level].devices));
    }
  }
  if (span.units[1] > 1) {
    // Unless the groups abreast fill whole leaves, a leaf holds the end of one set and the start of the next.
    const int64_t set_devices = groups.stride * groups.size;
    const bool is_aligned =
        set_devices % largest_unit_devices() == 0 && groups.first % largest_unit_devices() == 0;
    span.leaving_rings = groups.stride * (is_aligned || set_devices >= devices ? 1 : 2);
  }
  return span;
}

int64_t Topology::largest_unit_devices() const {
  return std::max(devices_per_node, levels[levels.size() - 2].devices);
}

}  // namespace plumbline::inline hardware
