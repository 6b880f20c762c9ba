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
  /// With the allocator's slack.
  int64_t overhead_bytes = 0;
  /// The memory that a device must have for it to fit with the cluster's margin.
  int64_t required_bytes = 0;

  int64_t needed_bytes() const { return memory.peak_bytes() + overhead_bytes; }
};

struct Plan : SizedLayout {
  StepTime time;
};

/// The most live tensors that leave a device room for its overhead and its margin.
int64_t most_peak_bytes(const Cluster& cluster);

/// Both are for a valid layout, whether or not it fits. The second throws MissingMeasurement.
SizedLayout size_layout(StepModel& model, const UniformLayout& layout);
Plan predict_layout(StepModel& model, const UniformLayout& layout);

struct SearchResult {
  /// Fastest first: for each choice of TP, CP, PP, EP, ETP and micro-batch, its best layout.
  std::vector<Plan> plans;
  /// The valid ones among those choices, and the layouts whose schedule was played out.
  int64_t degree_choices = 0;
  int64_t replayed_layouts = 0;
  /// If some layout needed an operation with no price, the first such message.
  std::string unestimated_reason;
  /// The plans are then only the best that were found.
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
