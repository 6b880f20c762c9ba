#pragma once

#include <cstdint>

#include "workload/job.hpp"

namespace plumbline::inline model {

/// What a layout must have to spare, beyond all that it is estimated to need. By default, nothing.
struct Margin {
  /// Left free on each device: a share of its memory, and an amount.
  double share = 0;
  int64_t bytes = 0;
  /// That holds even if the busiest expert-parallel rank receives this many times the mean of tokens.
  float routing_imbalance = 1;

  /// For the layouts that we recommend. docs/memory.md gives the sources of both figures.
  static Margin usual() { return {.share = 0.03, .routing_imbalance = 1.25F}; }

  int64_t free_bytes(int64_t capacity_bytes) const;
  /// The job at the worst moment that is allowed for.
  Job at_its_worst(Job job) const;
};

}  // namespace plumbline::inline model
