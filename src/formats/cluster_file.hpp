#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

/// Equal nodes. What is absent comes from a profile or the catalogue.
struct GpuGroup {
  std::string gpu;
  std::optional<int64_t> devices;
  std::optional<int64_t> devices_per_node;
  std::optional<int64_t> memory_bytes;
  std::optional<double> node_network_bytes_per_second;
  std::optional<double> link_bytes_per_second;

  bool operator==(const GpuGroup&) const = default;
};

/// The file that docs/mixed-clusters.md describes, or with `hostfile` a clusterfile of Metis. Groups that
/// differ only in their size become one. Throws InputError.
std::vector<GpuGroup> read_cluster_file(const std::string& file, const std::optional<std::string>& hostfile);
/// The same for our own kind of file, once it has been read.
std::vector<GpuGroup> parse_cluster_file(std::string_view text, const std::string& file);

}  // namespace plumbline::inline formats
