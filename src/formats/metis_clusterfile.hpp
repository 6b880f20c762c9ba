#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/hostfile.hpp"

namespace plumbline::inline formats {

/// A node with its clusterfile entry. Bandwidths are in Metis's unit: nominally GB/s, really 2^20 B/ms.
struct MetisNode {
  std::string name;
  int64_t gpus = 0;
  std::string type;
  double memory_gib = 0;
  /// Of the clusterfile's first entry of this type, used or not, which is what Metis goes by.
  double type_memory_gib = 0;
  double intra_bandwidth = 0;
  std::optional<double> inter_bandwidth;
};

/// The nodes in the hostfile's order. Throws InputError for a host without an entry, an unknown key or an
/// absurd figure.
std::vector<MetisNode> parse_clusterfile(std::string_view text, const std::string& source,
                                         const std::vector<HostfileNode>& hosts, const std::string& hostfile);

std::vector<MetisNode> read_metis_cluster(const std::string& hostfile, const std::string& clusterfile);

}  // namespace plumbline::inline formats
