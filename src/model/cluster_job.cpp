#include "model/cluster_job.hpp"

#include "workload/architecture/model_config.hpp"

namespace plumbline {

Job job_on(const Cluster& cluster, const JobRequest& request) {
  Job job{.model = request.model ? *request.model : load_model("gpt2")};
  job.runtime = cluster.is_gpu ? Runtime::megatron : Runtime::executor;
  job.sequence = request.sequence.value_or(default_sequence(job.model));
  job.global_batch =
      request.global_batch.value_or(default_global_batch(cluster.devices, cluster.is_gpu, request.layouts));
  job.precision = request.precision.value_or(default_precision(cluster));
  job.fused_attention = request.fused_attention.value_or(has_fused_attention(cluster, job.precision));
  apply_settings(request, job);
  check_job(job);
  return job;
}

}  // namespace plumbline
