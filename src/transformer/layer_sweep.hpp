#pragma once

#include <string>
#include <vector>

#include "backend/device.hpp"
#include "core/cli/options.hpp"
#include "workload/blocks/block_builder.hpp"
#include "workload/job_document.hpp"

namespace plumbline::inline transformer {

/// One combination of sizes, for one kind of layer.
struct LayerPoint {
  RecordedJob recorded;
  BlockShape shape;
  /// tf32 and fp8 apply only to the GEMMs. Other kernels keep the shape's precision.
  DataType gemm_precision = DataType::fp32;
  bool is_first_kind = true;

  const Architecture& model() const { return recorded.job.model; }
  /// Returns text such as "hidden=768 heads=12 ...".
  std::string name() const;
};

struct LayerSweep {
  std::vector<LayerPoint> points;
  /// The first point's model as it was given, before any KV heads were replicated.
  RecordedJob recorded;
  /// The number of invalid combinations, and what is wrong with the first.
  int64_t invalid_points = 0;
  std::string first_violation;
};

void add_layer_options(std::vector<Option>& options);

/// Throws InputError if no combination is valid.
LayerSweep read_layer_sweep(const Arguments& arguments, const DeviceInfo& device);

}  // namespace plumbline::inline transformer
