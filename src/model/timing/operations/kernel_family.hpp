#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/cluster.hpp"
#include "model/timing/operations/catalogue_constants.hpp"
#include "model/timing/operations/measured_row.hpp"
#include "model/timing/operations/neighbours.hpp"
#include "workload/operations/kernel_facts.hpp"

namespace plumbline::inline model {

/// A model of how a kernel's time depends on its shape. Only its ratios matter.
class ShapeModel {
 public:
  ShapeModel(const Cluster& cluster, const CatalogueConstants& constants);

  double seconds(const KernelFacts& kernel) const;
  /// Two coordinates that set apart products of nearly one size: by alignment, and by tiles and waves.
  std::pair<double, double> texture(const KernelFacts& kernel) const;
  /// Whether tensor cores cannot load its rows.
  bool is_misaligned(const KernelFacts& kernel) const;

 private:
  /// Absent for a CPU.
  std::optional<GpuSpec> gpu_;
  CatalogueConstants constants_;
};

/// A measurement, with what its key says about its kernel.
struct MeasuredKernel {
  const MeasurementKey* key = nullptr;
  const MeasuredRow* row = nullptr;
  KernelFacts facts;
  /// On the cluster's threads.
  double seconds = 0;
};

/// Measured kernels that stand in for each other. An estimate is the shape model's time, corrected by how
/// far the model was off for the nearest of them.
class KernelFamily {
 public:
  /// `members` is not empty. Unless they are `one_operation`, shapes are not compared.
  KernelFamily(std::vector<MeasuredKernel> members, bool one_operation, const ShapeModel& model,
               const Cluster& cluster);

  /// Nothing if the cluster has a catalogue entry that is likely to know better.
  std::optional<Estimate> estimate(const KernelFacts& kernel, const ShapeModel& model,
                                   const Cluster& cluster) const;

 private:
  NeighbourSearch::Point point_of(const KernelFacts& kernel, double model_seconds,
                                  const ShapeModel& model) const;
  void fit_overhead(bool has_catalogue);
  bool surrounds(const KernelFacts& kernel, double model_seconds) const;

  struct Extent {
    std::string name;
    int64_t least = 0;
    int64_t most = 0;
  };

  std::vector<MeasuredKernel> members_;
  std::vector<double> model_seconds_;
  bool one_operation_;
  std::vector<Extent> dimensions_;
  std::vector<std::string> variants_;
  std::pair<double, double> model_extent_;
  /// What each measurement holds beyond its work, such as a host clock's launch and wait, in the model's
  /// time.
  double overhead_ = 0;
  NeighbourSearch search_;
};

}  // namespace plumbline::inline model
