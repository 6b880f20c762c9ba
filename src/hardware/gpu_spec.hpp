#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/data_type.hpp"

namespace plumbline::inline hardware {

/// A GPU's published figures, and the node that it usually comes in. Rates are in one direction. A job's own
/// links are in its `Topology`, which starts from these.
struct GpuSpec {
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
  /// The best 16-bit GEMM that has been measured on it, as a share of the peak. The defaults of the
  /// shares are about those of the A100 and the H100.
  double best_gemm_share = 0.8;
  /// What whole waves of large tiles keep up under the power limit, as a share of that best GEMM.
  double sustained_share_of_best = 0.9;
  /// Fused attention's forward rate on long sequences with heads of 128, likewise.
  double attention_share_of_best = 0.85;
  /// The best fp8 GEMM, as a share of its own peak.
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

}  // namespace plumbline::inline hardware
