#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "hardware/catalogue.hpp"
#include "model/memory/margin.hpp"
#include "profile/records.hpp"

namespace plumbline {

/// Identical devices, which ranks fill node by node.
struct Cluster {
  /// As measurements name it.
  std::string device;
  bool is_gpu = false;
  /// Of each CPU rank.
  int64_t threads = 0;
  /// Whether ranks share CPUs.
  bool oversubscribed = false;
  int64_t devices = 1;
  int64_t devices_per_node = 1;
  int64_t memory_bytes = 0;
  std::optional<CatalogueDevice> catalogue;
  /// What a device holds beside state and activations, if the user knows it.
  std::optional<int64_t> overhead_bytes;
  /// What a layout must leave free to be said to fit.
  Margin margin;
  /// Where Plumbline measured it. Logs, which may be anyone's, add none.
  std::set<std::string> hosts;
};

/// One node of a catalogue device.
Cluster catalogue_cluster(const CatalogueDevice& device);

/// The machine that these ranks ran on, taking the least memory, threads and ranks per node among them.
/// Throws InputError if their devices differ.
Cluster measured_cluster(const std::vector<RankRecord>& ranks);

bool is_imported(const Run& run);

/// The machine behind logs, which never give a device's memory and may not fill a node. `runs` are all of one
/// device, and any that were measured there supply what they know. Throws InputError if that is too little.
Cluster imported_cluster(const std::vector<const Run*>& runs);

/// The cluster of a job that may be larger than what was measured. Adds what it assumes to `notes`, and
/// throws InputError for more CPU ranks on a host than were measured there.
Cluster resized(const Cluster& measured, std::optional<int64_t> devices,
                std::optional<int64_t> devices_per_node, std::vector<std::string>& notes);

/// Transformer Engine has no fused attention in fp32, nor on the GPUs from before bf16.
bool has_fused_attention(const Cluster& cluster, DataType precision);

/// bf16 on the GPUs that have it, fp16 on the others, and fp32 on CPUs.
DataType default_precision(const Cluster& cluster);

/// "64 x H100-80GB, 8 per node, 79.6 GiB each".
std::string summary(const Cluster& cluster);

}  // namespace plumbline
