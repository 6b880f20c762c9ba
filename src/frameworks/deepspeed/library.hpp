#pragma once

#include "workload/job.hpp"

namespace plumbline::inline frameworks {

/// Transformers' layers under DeepSpeed's engine.
const LayerLibrary& deepspeed_layers();

/// The job's buckets, with Transformers' values for those that are `auto`.
ZeroBuckets buckets_of(const Job& job);

}  // namespace plumbline::inline frameworks
