#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>

#include "model/timing/operations/kernel_family.hpp"

namespace plumbline::inline model {

/// Prices kernels from one device's measurements. `rows` must outlive it.
class KernelTimes {
 public:
  KernelTimes(Cluster cluster, const CatalogueConstants& constants, const MeasuredRows& rows);

  /// The kernel's own measurement; else an estimate from the nearest shapes of the same operation; else the
  /// catalogue; else the rate of other operations with the same bound. Throws MissingMeasurement.
  Estimate estimate(const KernelFacts& kernel, const MeasurementKey& key) const;

  /// The best measured rate of a matrix product, for the cluster's threads; 0 if there is none.
  double best_flops_per_second(DataType type) const;

 private:
  /// An operation, or none for all with one bound; and a type, or none for all that are bound by memory.
  using FamilyName = std::pair<std::string, std::optional<DataType>>;

  FamilyName family_of(const std::string& operation, const KernelFacts& kernel) const;
  std::optional<Estimate> from_neighbours(const std::string& operation, const KernelFacts& kernel) const;
  Estimate unmeasured(const KernelFacts& kernel) const;

  Cluster cluster_;
  CatalogueConstants constants_;
  ShapeModel model_;
  const MeasuredRows* rows_;
  std::map<FamilyName, KernelFamily> families_;
  std::map<DataType, double> best_rates_;
};

}  // namespace plumbline::inline model
