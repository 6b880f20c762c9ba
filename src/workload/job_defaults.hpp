#pragma once

#include <string>
#include <vector>

#include "hardware/topology.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline workload {

/// The one place that fills in what a request leaves open. A value comes from the request, or else from
/// `measured` (the job of a profile), or else from what suits the machine. One of the two must have a model.
/// Adds its assumptions to `notes`, and throws InputError if the GPU lacks the job's number formats.
Job resolve_job(const JobRequest& request, const Topology& machine, const LayerLibrary& library,
                std::vector<std::string>& notes, const JobRequest& measured = {});

/// The model's own context, up to 4096.
int64_t default_sequence(const Architecture& model);
/// Enough micro-batches to fill a pipeline on GPUs; on CPUs, few enough to measure in a minute or two.
int64_t default_global_batch(int64_t devices, bool on_gpus, const LayoutSpace& layouts);

}  // namespace plumbline::inline workload
