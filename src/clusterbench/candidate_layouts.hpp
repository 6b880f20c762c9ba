#pragma once

#include <vector>

#include "model/cluster.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline clusterbench {

/// Keeps the most layers for which the best plan can be trained in `free_bytes` per rank. Throws an Error
/// with `answer_is_no` if even one layer does not fit.
Job cut_to_fit(const Job& job, const LayoutSpace& space, const Cluster& target, int64_t free_bytes);

/// The layouts that a search is likely to evaluate, the most promising first. Throws an Error with
/// `answer_is_no` if none fits.
std::vector<UniformLayout> layouts_to_measure(const Job& job, const LayoutSpace& space,
                                              const Cluster& target);

}  // namespace plumbline::inline clusterbench
