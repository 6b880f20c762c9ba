#pragma once

#include "model/timing/operations/estimator.hpp"
#include "profile/keys.hpp"

// Small profiles for the tests of the estimator.

namespace plumbline {

inline Cluster cpu_cluster() {
  return {{.device = "chip", .threads = 1, .devices = 8, .devices_per_node = 4}};
}

inline Measurement timed(Measurement record, double seconds) {
  record.time.median_seconds = seconds;
  return record;
}

inline Gemm square(int64_t size) { return {.m = size, .n = size, .k = size}; }

inline Measurement kernel_row(const Kernel& kernel, double seconds, int64_t threads = 1,
                              const std::string& device = "chip") {
  return timed(kernel_record(describe(kernel), device, threads), seconds);
}

inline Collective sized(CollectiveKind kind, int64_t bytes) { return {kind, DataType::fp32, bytes / 4}; }

inline Measurement reduce_row(int64_t bytes, GroupPlacement group, double seconds) {
  return timed(collective_record(sized(CollectiveKind::all_reduce, bytes), "chip", group), seconds);
}

inline Estimator estimator_of(const std::vector<Measurement>& rows, const Cluster& cluster = cpu_cluster()) {
  return {cluster, {{.id = "only", .measurements = rows}}};
}

inline Cluster h100_cluster() { return catalogue_cluster(*find_catalogue_device("H100")); }

inline Measurement h100_row(CollectiveKind kind, int64_t bytes, GroupPlacement group, double seconds) {
  return timed(collective_record(sized(kind, bytes), "NVIDIA H100 80GB HBM3", group), seconds);
}

}  // namespace plumbline
