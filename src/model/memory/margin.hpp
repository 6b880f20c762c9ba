#pragma once

#include <cstdint>

#include "workload/job.hpp"

namespace plumbline::inline model {

/// The memory that a layout must leave free beyond its estimate. The default is none.
struct Margin {
  /// A share of each device's memory, and a fixed amount.
  double share = 0;
  int64_t bytes = 0;
  /// The margin must hold even if the busiest expert-parallel rank receives this many times the mean of
  /// tokens.
  float routing_imbalance = 1;

  /// The margin for the layouts that we recommend. docs/memory.md gives the sources of both figures.
  static Margin usual() { return {.share = 0.03, .routing_imbalance = 1.25F}; }

  int64_t free_bytes(int64_t capacity_bytes) const;
  /// Returns the job with the worst routing imbalance that the margin allows for.
  Job at_its_worst(Job job) const;
};

}  // namespace plumbline::inline model
