#pragma once

#include <vector>

#include "model/cluster.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline {

/// The job with as many of its first layers as leave a best plan that ranks with `free_bytes` can train.
/// Throws Error, with `answer_is_no`, if one layer is too much.
Job cut_to_fit(const Job& job, const LayoutSpace& space, const Cluster& target, int64_t free_bytes);

/// The layouts that a search may come to price, the most valuable to measure first. Throws Error, with
/// `answer_is_no`, if none fits.
std::vector<UniformLayout> layouts_to_measure(const Job& job, const LayoutSpace& space,
                                              const Cluster& target);

}  // namespace plumbline
