#pragma once

#include "model/cluster.hpp"
#include "workload/job_options.hpp"

namespace plumbline {

/// The job that a benchmark is asked for, with the cluster's defaults, and GPT-2 if it names no model. Throws
/// InputError.
Job job_on(const Cluster& cluster, const JobRequest& request);

}  // namespace plumbline
