#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

/// A group of identical nodes. A figure that is absent comes from a profile or the catalogue.
struct GpuGroup {
  std::string gpu;
  std::optional<int64_t> devices;
  std::optional<int64_t> devices_per_node;
  std::optional<int64_t> memory_bytes;
  std::optional<double> node_network_bytes_per_second;
  std::optional<double> link_bytes_per_second;

  bool operator==(const GpuGroup&) const = default;
};

/// Reads the file that docs/mixed-clusters.md describes, or with `hostfile` a clusterfile of Metis. Groups
/// that differ only in their size are merged. Throws InputError.
std::vector<GpuGroup> read_cluster_file(const std::string& file, const std::optional<std::string>& hostfile);
/// Does the same for our own kind of file, once its JSON has been parsed.
std::vector<GpuGroup> parse_cluster_file(std::string_view text, const std::string& file);

}  // namespace plumbline::inline formats
