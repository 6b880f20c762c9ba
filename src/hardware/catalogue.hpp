#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/data_type.hpp"

namespace plumbline {

/// Names a file that extends the catalogue, for every program.
constexpr const char* catalogue_variable = "PLUMBLINE_CATALOGUE";

/// A GPU's published figures, and the node that it usually comes in. Rates are one direction.
struct CatalogueDevice {
  std::string name;
  /// What people and drivers also call it.
  std::vector<std::string> aliases;
  /// Where its figures come from.
  std::string source;

  double fp32_flops_per_second = 0;
  /// 0 on a device that lacks the type, as for fp8.
  double tf32_flops_per_second = 0;
  double half_flops_per_second = 0;
  double fp8_flops_per_second = 0;
  bool has_bf16 = true;
  /// NVIDIA's, which decides the fp8 recipes that run; 0 if it is not stated.
  double compute_capability = 0;
  /// The best 16-bit product that has been measured on it, as a share of the peak. The defaults of the
  /// shares are about those of the A100 and the H100.
  double best_gemm_share = 0.8;
  /// What whole waves of large tiles keep up under the power limit, as a share of that best product.
  double sustained_share_of_best = 0.9;
  /// Fused attention's forward rate on long sequences with heads of 128, likewise.
  double attention_share_of_best = 0.85;
  /// The best fp8 product, as a share of its own peak.
  double best_fp8_gemm_share = 0.71;
  /// Streaming multiprocessors, or AMD's compute units.
  int64_t sm_count = 0;
  int64_t memory_bytes = 0;
  double memory_bytes_per_second = 0;

  /// To the other GPUs of its node, in all.
  double link_bytes_per_second = 0;
  /// With a link to each peer and no switch, a small group cannot use the other links.
  bool link_mesh = false;
  bool link_pcie = false;
  /// How much faster than a ring the link's switch makes an all-reduce of eight GPUs.
  double switch_reduction_gain = 1;
  /// The GPUs that the link joins, where that is several nodes; otherwise 0.
  int64_t link_domain_devices = 0;
  int64_t devices_per_node = 0;
  int64_t nics_per_node = 1;
  double node_network_bytes_per_second = 0;

  bool has_fp8() const { return fp8_flops_per_second > 0; }
  /// A type that it lacks runs as the next wider one.
  double peak_flops_per_second(DataType type) const;
};

using Catalogue = std::vector<CatalogueDevice>;

/// `catalogue` with the devices of a JSON document added or changed. Throws InputError, naming `source`.
Catalogue extended_catalogue(Catalogue catalogue, std::string_view json, const std::string& source);

/// The built-in devices, then the file that `catalogue_variable` names, then those of `add_catalogue_file`.
/// Throws InputError.
const Catalogue& device_catalogue();

/// Call it while reading the command line, before any device is looked up. Throws InputError.
void add_catalogue_file(const std::string& file);

/// Letter case, spaces, punctuation and the maker's name are dropped.
std::string folded_device_name(const std::string& name);

/// By its name or an alias, folded. Null if there is none.
const CatalogueDevice* find_device(const Catalogue& catalogue, const std::string& name);
/// Throws InputError, which calls the name `role` and suggests others.
const CatalogueDevice& required_device(const Catalogue& catalogue, const std::string& name,
                                       const std::string& role);
std::optional<CatalogueDevice> find_catalogue_device(const std::string& name);

/// The same for all of a device's names: the catalogue's, or `name` itself if the catalogue lacks it.
std::string device_identity(const std::string& name);

/// The device in a node of fewer GPUs, which has their share of the NICs, and at least one.
CatalogueDevice in_smaller_node(CatalogueDevice device, int64_t devices_per_node);

}  // namespace plumbline
