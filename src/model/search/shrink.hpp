#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "workload/architecture/architecture.hpp"
#include "workload/layout/layout.hpp"

namespace plumbline::inline model {

/// A small run whose GPUs execute the same kernels, on the same shapes, as those of a large one.
struct Trial {
  Job job;
  UniformLayout layout;
  /// What it cannot test, each a phrase in plain words. Empty if it is the job itself.
  std::vector<std::string> untested;
};

/// A valid trial on at most `gpus` GPUs, which are part of one node or fill whole ones. It has fewer
/// replicas, stages, experts and layers as needed, and keeps as many kinds of parallelism as it can. `layout`
/// is valid. Throws InputError, naming the fewest GPUs that would do, if there is none.
Trial shrink_job(const Job& job, const UniformLayout& layout, int64_t devices_per_node, int64_t gpus);

}  // namespace plumbline::inline model
