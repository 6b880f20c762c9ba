#include "planner/mixed/mixed_setting.hpp"

#include <cmath>
#include <map>
#include <set>

#include "core/text.hpp"
#include "core/units.hpp"
#include "profile/keys.hpp"

namespace plumbline::inline planner {
namespace {

/// The sequence that a profile implies for this model; 0 if it does not say.
int64_t profiled_sequence(const LayerProfile& profile, const Architecture& model) {
  const double elements = profile.layers.front().output_elements;
  return elements >= 1 && elements < 1e15 ? std::llround(elements) / model.hidden : 0;
}

std::optional<std::string> find_mismatch(const LayerProfile& profile, const JobRequest& job) {
  const Architecture& model = job.model.value();
  if (std::ssize(profile.layers) != model.layers + 2) {
    return fmt::format("have {} between the embedding and the head, and the model has {}",
                       counted(std::ssize(profile.layers) - 2, "layer"), model.layers);
  }
  const double elements = profile.layers.front().output_elements;
  const int64_t sequence = job.sequence.value_or(profiled_sequence(profile, model));
  if (!std::isnan(elements) &&
      elements != static_cast<double>(sequence) * static_cast<double>(model.hidden)) {
    return fmt::format("pass on {} values for each sequence, and the job {} x {}", elements, sequence,
                       model.hidden);
  }
  return std::nullopt;
}

void refuse_unsupported(const PlanRequest& request) {
  const JobRequest& job = request.job;
  const LayoutSpace& space = job.layouts;
  for (const auto& [is_asked, what] :
       {std::pair(space.cp > 1, "context parallelism"),
        {space.ep > 1, "expert parallelism"},
        {space.etp > 1 && space.etp != space.tp, "an expert TP of its own"},
        {space.vpp > 1 || space.layers_per_chunk, "interleaving"},
        {space.sharding >= Sharding::gradients, "ZeRO-2 or ZeRO-3"},
        {space.schedule && space.schedule != schedules().front()->name(1), "a schedule other than 1f1b"},
        {!request.tiers.empty(), "an oversubscribed network"},
        {request.devices_per_domain.has_value(), "--gpus-per-domain"},
        {space.offloaded_modules.any() || space.offloaded_layers > 0 || job.optimizer_offload > 0,
         "offloading"},
        {job.optimizer_kind != OptimizerKind::adam, "Muon"},
        {space.graphs.value_or(GraphScopes()).any(), "CUDA graphs"},
        {job.mtp_layers > 0, "multi-token prediction"}}) {
    if (is_asked) {
      throw InputError(
          "a plan over several GPU types, or from layer profiles, cannot have {}; leave it out, or plan for "
          "one "
          "type with --gpu",
          what)
          .about({"cp", "ep", "etp", "vpp", "zero-stage", "mtp-num-layers", "gpu"});
    }
  }
}

void take_profiled_settings(ClusterRequest& request, std::vector<std::string>& notes) {
  JobRequest& job = request.plan.job;
  const LayerProfile& profile =
      *std::ranges::find(request.layer_profiles.profiles, request.profiled_model, &LayerProfile::model);
  notes.push_back(
      fmt::format("Layers take the times in the profiles of {}, which do not record their precision. Memory, "
                  "and the division of those times into parts, are estimated.",
                  profile.model));
  if (const int64_t sequence = profiled_sequence(profile, job.model.value()); sequence > 0) {
    job.sequence = sequence;
  } else {
    notes.emplace_back("The layer profiles do not record their sequence length; --seq-length must match it.");
  }
  if (!job.precision) {
    job.precision = DataType::fp32;
    notes.emplace_back(
        "The layer profiles are taken to be in fp32, as Sailor's and Metis's own are; set yours with "
        "--dtype.");
  }
}

Problem resolve_group(const GpuGroup& group, const PlanRequest& whole) {
  PlanRequest request = whole;
  aim_at_group(group, request);
  return resolve_problem(request);
}

/// Nodes of one type may have been measured on a fabric that does not reach the other types. So a stated
/// network that is clearly slower takes the place of the times between nodes.
void defer_to_stated_network(const Cluster& cluster, std::vector<Run>& runs) {
  const auto seconds_by = [&](const std::vector<Run>& evidence) {
    return Estimator(cluster, evidence)
        .estimate({CollectiveKind::pt2pt, DataType::uint8, gibibyte}, {2, 2})
        .second.seconds;
  };
  if (!cluster.has_given_network || seconds_by({}) <= repeatable_ratio * seconds_by(runs)) {
    return;
  }
  for (Run& run : runs) {
    std::erase_if(run.measurements, [&](const Measurement& row) {
      return row.key.group.nodes > 1 && device_identity(row.key.device) == device_identity(cluster.device);
    });
  }
}

}  // namespace

void aim_at_group(const GpuGroup& group, PlanRequest& request) {
  const auto is_other = [&](const Run& run) {
    return run.ranks.empty() || run.ranks.front().device != group.gpu;
  };
  request.gpu = group.gpu;
  if (!find_catalogue_device(group.gpu) && !std::ranges::all_of(request.runs, is_other)) {
    std::erase_if(request.runs, is_other);
    request.gpu.reset();
  } else {
    required_device(device_catalogue(), group.gpu, "the GPU");
  }
  request.job.devices = group.devices;
  request.job.devices_per_node = group.devices_per_node;
  request.node_network_bytes_per_second = group.node_network_bytes_per_second;
  request.link_bytes_per_second = group.link_bytes_per_second;
  request.device_memory_bytes = group.memory_bytes;
}

LayerProfiles take_layer_profiles(std::vector<Run>& runs) {
  LayerProfiles stored = stored_layer_profiles(runs);
  std::erase_if(runs, is_layer_run);
  return stored;
}

std::optional<std::string> profiled_model_named(const LayerProfiles& stored, const JobRequest& job) {
  std::optional<std::string> name;
  for (const LayerProfile& profile : stored.profiles) {
    if (!job.model || lower_case(profile.model) != lower_case(job.model->name)) {
      continue;
    }
    if (const auto mismatch = find_mismatch(profile, job)) {
      throw InputError("the layer profiles of {} {}; change the job, or leave them out", profile.model,
                       *mismatch);
    }
    name = profile.model;
  }
  return name;
}

std::optional<std::string> profiled_model_like(const LayerProfiles& stored, const JobRequest& job) {
  if (auto name = profiled_model_named(stored, job); name || !job.model) {
    return name;
  }
  std::set<std::string> names;
  for (const LayerProfile& profile : stored.profiles) {
    names.insert(profile.model);
  }
  for (const LayerProfile& profile : stored.profiles) {
    if (find_mismatch(profile, job)) {
      names.erase(profile.model);
    }
  }
  if (names.size() > 1) {
    throw InputError("the layer profiles of {} all have the model's shape; choose one model's with --run",
                     join({names.begin(), names.end()}, " and "));
  }
  return names.empty() ? std::nullopt : std::optional(*names.begin());
}

MixedSetting resolve_setting(ClusterRequest request, std::vector<std::string>& notes) {
  if (request.groups.size() > most_gpu_types) {
    throw InputError("the cluster has {} kinds of node, and at most {} can be planned for; leave some out",
                     request.groups.size(), most_gpu_types)
        .about({"cluster"});
  }
  JobRequest& job = request.plan.job;
  refuse_unsupported(request.plan);
  if (request.profiled_model) {
    take_profiled_settings(request, notes);
  }
  const bool has_batch = job.global_batch.has_value();
  job.global_batch = job.global_batch.value_or(1);
  int64_t devices = 0;
  std::optional<DataType> precision;
  for (const GpuGroup& group : request.groups) {
    const Problem alone = resolve_group(group, request.plan);
    if (alone.job.library->engine != nullptr) {
      throw InputError(
          "stages of several GPU types are not planned under {}; plan for one type with --gpu, or use "
          "--framework megatron",
          alone.framework.name)
          .about({"cluster", "framework"});
    }
    devices += alone.cluster.devices;
    // Every GPU has fp16.
    precision = !precision || precision == alone.job.precision ? alone.job.precision : DataType::fp16;
  }
  job.precision = precision;
  if (!has_batch) {
    job.global_batch = default_global_batch(devices, true, job.layouts);
    notes.push_back(fmt::format("A global batch of {} is assumed; set yours with --global-batch-size.",
                                *job.global_batch));
  }
  MixedSetting setting{.layouts = job.layouts,
                       .layer_profiles = std::move(request.layer_profiles),
                       .profiled_model = request.profiled_model};
  setting.layouts.devices = devices;
  std::map<std::string, std::vector<std::string>> noted_types;
  for (const GpuGroup& group : request.groups) {
    Problem problem = resolve_group(group, request.plan);
    for (const std::string& note : problem.notes) {
      noted_types[note].push_back(problem.cluster.device);
    }
    setting.types.push_back(std::move(problem));
  }
  for (const auto& [note, types] : noted_types) {
    notes.push_back(types.size() == setting.types.size() ? note : join(types, ", ") + ": " + note);
  }
  setting.runs = std::move(request.plan.runs);
  for (const Problem& type : setting.types) {
    defer_to_stated_network(type.cluster, setting.runs);
  }
  note_assumed_hardware(setting, request.groups, notes);
  return setting;
}

}  // namespace plumbline::inline planner
