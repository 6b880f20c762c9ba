#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/memory/fit.hpp"
#include "model/timing/step_time.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline model {

/// A layout with the memory of its fullest device.
struct SizedLayout {
  UniformLayout layout;
  StageMemory memory;
  /// This includes the allocator's slack.
  int64_t overhead_bytes = 0;
  /// The memory that a device must have for it to fit with the cluster's margin.
  int64_t required_bytes = 0;

  int64_t needed_bytes() const { return memory.peak_bytes() + overhead_bytes; }
};

struct Plan : SizedLayout {
  StepTime time;
};

/// The most bytes of live tensors that leave a device enough memory for its overhead and its margin.
int64_t most_peak_bytes(const Cluster& cluster);

/// Both need a valid layout, which need not fit. The second throws MissingMeasurement.
SizedLayout size_layout(StepModel& model, const UniformLayout& layout);
Plan predict_layout(StepModel& model, const UniformLayout& layout);

struct SearchResult {
  /// The best layout for each choice of TP, CP, PP, EP, ETP and micro-batch, with the fastest first.
  std::vector<Plan> plans;
  /// How many of those choices are valid, and how many layouts had their schedule replayed.
  int64_t degree_choices = 0;
  int64_t replayed_layouts = 0;
  /// The first error message, if some layout needed an operation that could not be estimated.
  std::string unestimated_reason;
  /// If this is set, the plans are only the best that were found in time.
  bool ran_out_of_time = false;
};

struct SearchLimits {
  int64_t plan_count = 1;
  double seconds = 10;
  bool heeds_memory = true;
};

/// The fastest plans that fit. Throws InputError if no layout is valid.
SearchResult search_plans(StepModel& model, const LayoutSpace& space, const SearchLimits& limits);

}  // namespace plumbline::inline model
