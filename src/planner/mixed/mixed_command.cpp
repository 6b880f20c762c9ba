#include "planner/mixed/mixed.hpp"

#include <set>

#include "core/ranges.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline planner {
namespace {

std::vector<GpuGroup> read_cluster(const Arguments& arguments, CommandInputs& inputs) {
  if (!arguments.has("cluster")) {
    if (arguments.has("hostfile")) {
      throw InputError("--hostfile needs Metis's clusterfile; give that with --cluster");
    }
    return {};
  }
  for (const char* name : {"gpu", "gpus", "gpus-per-node", "gpus-per-domain", "node-gbps", "gpu-memory"}) {
    if (arguments.has(name)) {
      throw InputError("--cluster and --{} both describe the GPUs; leave one out", name)
          .about({"cluster", name});
    }
  }
  return inputs.cluster(arguments);
}

/// Returns the group of --gpu, or else a group for each GPU type that has times, as large as it was measured.
std::vector<GpuGroup> groups_of_profiles(const ClusterRequest& request) {
  const PlanRequest& plan = request.plan;
  std::set<std::string> names;
  for (const LayerProfile& profile : request.layer_profiles.profiles) {
    if (profile.model == request.profiled_model) {
      names.insert(device_identity(profile.device));
    }
  }
  for (const Run& run : plan.runs) {
    // A log does not give the memory of a GPU that the catalogue lacks.
    if (!request.profiled_model && !run.ranks.empty() && run.ranks.front().device_kind == "gpu" &&
        (!is_imported(run) || find_catalogue_device(run.ranks.front().device)) &&
        std::ranges::any_of(run.measurements, is_usable)) {
      names.insert(device_identity(run.ranks.front().device));
    }
  }
  if (plan.gpu) {
    names = {*plan.gpu};
  }
  return transformed(names, [&](const std::string& name) {
    return GpuGroup{name, plan.job.devices, plan.job.devices_per_node, plan.device_memory_bytes,
                    plan.node_network_bytes_per_second};
  });
}

PlanResult answer(Question question, const Arguments& arguments, const ClusterRequest& request,
                  const TimeLimit& limit) {
  for (const char* name : {"sbatch", "write-config", "shrink-to", "price-per-gpu-hour"}) {
    if (arguments.has(name)) {
      throw InputError("--{} needs one GPU type and no layer profiles; leave it out, or plan with --gpu",
                       name)
          .about({name, "gpu"});
    }
  }
  return question == Question::search ? plan_cluster(request, limit) : predict_cluster(request);
}

}  // namespace

std::vector<Option> cluster_options() {
  return {{"cluster", OptionKind::value, "FILE",
           "A JSON file that lists the cluster's GPUs, of one type or several; see docs/mixed-clusters.md"},
          {"hostfile", OptionKind::value, "FILE",
           "A hostfile of Metis or MPI, if --cluster is Metis's clusterfile"}};
}

Option time_limit_option() {
  return {"time-limit", OptionKind::value, "SECONDS",
          "Stop the search after this time, and list the best plans so far (default: 10 for one GPU type, "
          "and no limit for several). With 0, it stops at its first plan"};
}

PlanResult answer_for_cluster(Question question, const Arguments& arguments, CommandInputs& inputs,
                              PlanRequest request, const TimeLimit& limit) {
  ClusterRequest whole{.groups = read_cluster(arguments, inputs),
                       .layer_profiles = take_layer_profiles(request.runs)};
  whole.profiled_model = profiled_model_like(whole.layer_profiles, request.job);
  if (whole.profiled_model && request.job.model && request.job.model->vision.has_images()) {
    throw InputError(
        "layer profiles have no times for a vision tower; leave out --images-per-sample or --profiles")
        .about({"images-per-sample", "profiles"});
  }
  if (!whole.profiled_model && !whole.layer_profiles.profiles.empty()) {
    inputs.warn(
        {"no layer profile has the layers, width and sequence of --model, so their times are not used"});
  }
  whole.plan = std::move(request);
  const bool is_described = !whole.groups.empty();
  if (!is_described) {
    whole.groups = groups_of_profiles(whole);
  }
  const bool has_one_size = !is_described && whole.plan.job.devices;
  if (whole.profiled_model && has_one_size && whole.groups.size() > 1) {
    throw InputError("the layer profiles are of {} GPU types; choose one with --gpu, or give --cluster",
                     whole.groups.size())
        .about({"gpu", "cluster"});
  }
  if (whole.profiled_model ||
      (whole.groups.size() > 1 && (is_described || (question == Question::search && !has_one_size)))) {
    return answer(question, arguments, whole, limit);
  }
  if (is_described) {
    aim_at_group(whole.groups.front(), whole.plan);
  }
  return question == Question::search ? plan(whole.plan, limit) : predict(whole.plan);
}

void apply_cluster(const Arguments& arguments, CommandInputs& inputs, PlanRequest& request) {
  const std::vector<GpuGroup> groups = read_cluster(arguments, inputs);
  if (groups.empty()) {
    return;
  }
  int64_t devices = 0;
  for (const GpuGroup& group : groups) {
    devices += group.devices.value_or(0);
    const int64_t bytes =
        group.memory_bytes.value_or(required_device(device_catalogue(), group.gpu, "the GPU").memory_bytes);
    if (!request.device_memory_bytes || bytes < *request.device_memory_bytes) {
      request.gpu = group.gpu;
      request.device_memory_bytes = bytes;
      request.job.devices_per_node = group.devices_per_node;
    }
  }
  request.job.devices = devices;
  if (groups.size() > 1) {
    inputs.warn(
        {"every rank is checked against the smallest GPU; `planner predict` checks each against its own"});
  } else if (!groups.front().memory_bytes) {
    request.device_memory_bytes.reset();
  }
}

}  // namespace plumbline::inline planner
