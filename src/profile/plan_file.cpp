#include "profile/plan_file.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/cli/program.hpp"
#include "core/json/json.hpp"
#include "core/text.hpp"
#include "frameworks/framework.hpp"
#include "workload/job_options.hpp"
#include "workload/stored_fields.hpp"

namespace plumbline::inline profile {

NLOHMANN_JSON_SERIALIZE_ENUM(DataType, {{DataType::fp32, "fp32"},
                                        {DataType::tf32, "tf32"},
                                        {DataType::fp16, "fp16"},
                                        {DataType::bf16, "bf16"},
                                        {DataType::fp8, "fp8"}})
// An unknown name reads as a default, which FieldReader refuses because it is not written back the same.
void to_json(Json& json, const LayerLibrary* library) { json = library->name; }
void from_json(const Json& json, const LayerLibrary*& library) {
  library = find_library(json.get<std::string>());
  library = library != nullptr ? library : &native_layers;
}
NLOHMANN_JSON_SERIALIZE_ENUM(LossKernel, {{LossKernel::unfused, "unfused"},
                                          {LossKernel::native_fusion, "native"},
                                          {LossKernel::transformer_engine, "te"},
                                          {LossKernel::chunked, "chunked"},
                                          {LossKernel::liger, "liger"},
                                          {LossKernel::compiled, "compiled"}})
NLOHMANN_JSON_SERIALIZE_ENUM(LayerKernels, {{LayerKernels::fused, "fused"},
                                            {LayerKernels::eager, "eager"},
                                            {LayerKernels::compiled, "compiled"},
                                            {LayerKernels::liger, "liger"}})
void to_json(Json& json, const Projections& projections) { json = names_of(projections); }
void from_json(const Json& json, Projections& projections) {
  projections = projections_named(json.get<std::vector<std::string>>());
}
void to_json(Json& json, const ZeroBuckets& buckets) {
  json = {buckets.reduce, buckets.prefetch, buckets.reuse_distance, buckets.sub_group};
}
void from_json(const Json& json, ZeroBuckets& buckets) {
  buckets = {json.at(0).get<int64_t>(), json.at(1).get<int64_t>(), json.at(2).get<int64_t>(),
             json.at(3).get<int64_t>()};
}
NLOHMANN_JSON_SERIALIZE_ENUM(Fp8Recipe, {{Fp8Recipe::delayed, "delayed"},
                                         {Fp8Recipe::tensorwise, "tensorwise"},
                                         {Fp8Recipe::blockwise, "blockwise"},
                                         {Fp8Recipe::mxfp8, "mxfp8"},
                                         {Fp8Recipe::nvfp4, "nvfp4"}})
NLOHMANN_JSON_SERIALIZE_ENUM(OptimizerKind, {{OptimizerKind::adam, "adam"},
                                             {OptimizerKind::muon, "muon"},
                                             {OptimizerKind::adam8bit, "adam8bit"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Dispatcher, {{Dispatcher::all_to_all, "alltoall"},
                                          {Dispatcher::deepep, "deepep"},
                                          {Dispatcher::hybridep, "hybridep"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Sharding, {{Sharding::none, 0},
                                        {Sharding::optimizer, 1},
                                        {Sharding::gradients, 2},
                                        {Sharding::weights, 3}})
NLOHMANN_JSON_SERIALIZE_ENUM(ContextExchange, {{ContextExchange::ring, "p2p"},
                                               {ContextExchange::all_gather, "all_gather"},
                                               {ContextExchange::all_to_all, "a2a"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RecomputeGranularity, {{RecomputeGranularity::none, "none"},
                                                    {RecomputeGranularity::selective, "selective"},
                                                    {RecomputeGranularity::full, "full"}})
NLOHMANN_JSON_SERIALIZE_ENUM(RecomputeMethod, {{RecomputeMethod::unset, "unset"},
                                               {RecomputeMethod::uniform, "uniform"},
                                               {RecomputeMethod::block, "block"},
                                               {RecomputeMethod::every, "every"}})

namespace {

constexpr const char* format_name = "plumbline-plan";
constexpr const char* remedy = "write it again with `planner --save-plan`";
constexpr int64_t most_chunks = 1024;
/// This field is optional, and fingerprints leave it out.
constexpr const char* fp8_recipe_path = "/job/fp8_recipe";

template <typename Visit>
Visit under(Visit visit, const std::string& path) {
  visit.prefix += path;
  return visit;
}

template <typename AnyJob, typename Visit>
void for_each_job_field(AnyJob& job, const Visit& root) {
  for_each_model_field(job.model, under(root, "/architecture"));
  const Visit visit = under(root, "/job");
  visit("/seq_length", job.sequence);
  visit("/global_batch_size", job.global_batch);
  visit("/precision", job.precision);
  visit("/fused_attention", job.fused_attention);
  visit("/runtime", job.library);
  visit("/half_gradients", job.half_gradients);
  visit("/fp8_weights", job.fp8_weights);
  visit("/optimizer/precision_aware", job.optimizer.precision_aware);
  visit("/optimizer/master", job.optimizer.master);
  visit("/optimizer/first_moment", job.optimizer.first_moment);
  visit("/optimizer/second_moment", job.optimizer.second_moment);
  visit("/loss", job.loss);
  visit("/mtp_layers", job.mtp_layers);
  visit("/routing_imbalance", job.routing_imbalance);
}

template <typename File, typename Visit>
void for_each_origin_field(File& file, const Visit& visit) {
  visit("/cluster/device", file.cluster.device);
  visit("/cluster/threads", file.cluster.threads);
  visit("/cluster/devices_per_node", file.cluster.devices_per_node);
  visit("/cluster/memory_bytes", file.cluster.memory_bytes);
  visit("/framework", file.framework);
  visit("/profiles", file.profiles);
}

/// Whether every plan file has this recompute module. The others are stored as switches.
bool is_in_every_file(std::string_view module) {
  constexpr auto names = std::to_array<std::string_view>(
      {"core_attn", "moe_act", "layernorm", "mla_up_proj", "mlp", "shared_experts", "moe"});
  return std::ranges::find(names, module) != names.end();
}

template <typename AnyLayout, typename Visit>
void for_each_layout_field(AnyLayout& layout, const Visit& visit) {
  visit("/micro_batch_size", layout.micro_batch);
  visit("/zero_stage", layout.sharding);
  visit("/interleave_group", layout.interleave_group);
  visit("/cp_comm_type", layout.context_exchange);
  visit("/overlaps/tensor_parallel", layout.overlaps.tensor_parallel);
  visit("/overlaps/gradient_reduction", layout.overlaps.gradient_reduction);
  visit("/overlaps/weight_gather", layout.overlaps.weight_gather);
  visit("/overlaps/pipeline", layout.overlaps.pipeline);
  for (size_t index = 0; index < layout.stages.size(); ++index) {
    auto& stage = layout.stages[index];
    const Visit of_stage = under(visit, fmt::format("/stages/{}", index));
    of_stage("/chunk_layers", stage.chunk_layers);
    of_stage("/mtp_layers", stage.mtp_layers);
    of_stage("/tp", stage.tp);
    of_stage("/dp", stage.dp);
    of_stage("/cp", stage.cp);
    of_stage("/ep", stage.ep);
    of_stage("/etp", stage.etp);
    of_stage("/sequence_parallel", stage.sequence_parallel);
    of_stage("/recompute/granularity", stage.recompute.granularity);
    of_stage("/recompute/method", stage.recompute.method);
    of_stage("/recompute/layers", stage.recompute.layers);
    for (const auto& [name, chosen] : recompute_module_names()) {
      if (is_in_every_file(name)) {
        under(of_stage, "/recompute/modules/")(name, stage.recompute.modules.*chosen);
      }
    }
  }
}

/// The fields of these two functions are stored only where they are on, since earlier files lack them.
template <typename AnyJob, typename Visit>
void for_each_optional_job_field(AnyJob& job, const Visit& visit) {
  visit_optional(visit, "/job/optimizer/kind", job.optimizer_kind);
  visit_optional(visit, "/job/optimizer/offload_fraction", job.optimizer_offload);
  visit_optional(visit, "/job/capacity/factor", job.capacity.factor);
  visit_optional(visit, "/job/capacity/padded", job.capacity.is_padded);
  auto& tuning = job.fine_tuning;
  visit_optional(visit, "/job/lora/rank", tuning.lora_rank);
  visit_optional(visit, "/job/lora/targets", tuning.lora_targets);
  visit_optional(visit, "/job/lora/dropout", tuning.lora_dropout);
  visit_optional(visit, "/job/lora/saves_embedding", tuning.saves_embedding);
  visit_optional(visit, "/job/lora/saves_head", tuning.saves_head);
  visit_optional(visit, "/job/lora/quantised", tuning.is_quantised);
  for (const auto& [name, is_frozen] : frozen_module_names()) {
    visit_optional(under(visit, "/job/frozen/"), name, tuning.frozen.*is_frozen);
  }
  visit_optional(visit, "/job/document_length", job.document_length);
  visit_optional(visit, "/job/fp32_weights", job.fp32_weights);
  visit_optional(visit, "/job/kernels", job.kernels);
  visit_optional(visit, "/job/loss_chunks", job.loss_chunks);
  visit_optional(visit, "/job/offloads_weights", job.offloads_weights);
  visit_optional(visit, "/job/defers_reduction", job.defers_reduction);
  visit_optional(visit, "/job/zero_buckets", job.buckets);
}

template <typename AnyLayout, typename Visit>
void for_each_switch_field(AnyLayout& layout, const Visit& visit) {
  visit_optional(visit, "/overlaps/expert_exchange", layout.overlaps.expert_exchange);
  visit_optional(visit, "/overlaps/delayed_weight_gradients", layout.overlaps.delayed_weight_gradients);
  visit_optional(visit, "/overlaps/shared_expert", layout.overlaps.shared_expert);
  visit_optional(visit, "/dispatcher", layout.tuning.dispatcher);
  for (const auto& [name, is_on] : graph_scope_names()) {
    visit_optional(under(visit, "/cuda_graph_scopes/"), name, layout.tuning.graphs.*is_on);
  }
  for (const auto& [name, is_on] : offload_module_names()) {
    visit_optional(under(visit, "/offload_modules/"), name, layout.tuning.offloaded_modules.*is_on);
  }
  visit_optional(visit, "/offloaded_layers", layout.tuning.offloaded_layers);
  for (size_t index = 0; index < layout.stages.size(); ++index) {
    // It is stored less one, so that the usual value is absent.
    int64_t further_replicas = layout.stages[index].replicas - 1;
    visit_optional(under(visit, fmt::format("/stages/{}", index)), "/further_replicas", further_replicas);
    if constexpr (!std::is_const_v<AnyLayout>) {
      layout.stages[index].replicas = std::min(further_replicas, most_devices) + 1;
    }
    const Visit of_modules = under(visit, fmt::format("/stages/{}/recompute/modules/", index));
    for (const auto& [name, chosen] : recompute_module_names()) {
      if (!is_in_every_file(name)) {
        visit_optional(of_modules, name, layout.stages[index].recompute.modules.*chosen);
      }
    }
  }
}

/// Hashes the values in field order. It ignores the file's formatting, which other JSON writers change.
struct Fingerprinter {
  uint64_t& hash;
  std::string prefix;

  template <typename Field>
  void operator()(const char* /*path*/, const Field& field) const {
    // FNV-1a.
    for (const char letter : Json(field).dump(-1, ' ', true, Json::error_handler_t::replace) + ",") {
      hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3U;
    }
  }
};

std::string fingerprint_of(Job job, const Layout& layout) {
  job.model.name.clear();
  job.model.unmodelled.clear();
  uint64_t hash = 0xCBF29CE484222325U;
  for_each_job_field(job, Fingerprinter{hash});
  for_each_layout_field(layout, Fingerprinter{hash});
  // The key is optional, so the default schedule must not change the fingerprint.
  if (layout.schedule != schedules().front()) {
    Fingerprinter{hash}("/schedule", layout.schedule->name(layout.vpp()));
  }
  // These are hashed with their names, since only those that are on are there. A release that does not know
  // them finds another fingerprint, and so does not take the stored times for those of the plan that it read.
  Json switches;
  for_each_optional_job_field(job, FieldWriter{switches});
  for_each_switch_field(layout, FieldWriter{switches});
  if (!switches.is_null()) {
    Fingerprinter{hash}("", switches);
  }
  return fmt::format("{:016x}", hash);
}

Json plan_json(const Job& job, const SavedPlan& plan) {
  const Layout layout = to_stages(job, plan.layout);
  Json entry{{"layout", layout_text(plan.layout)},
             {"schedule", plan.layout.schedule_name()},
             {"step_seconds", plan.step_seconds ? Json(*plan.step_seconds) : Json()},
             {"peak_bytes", plan.peak_bytes},
             {"trial", nullptr},
             {"fingerprint", fingerprint_of(job, layout)}};
  if (plan.trial) {
    entry["trial"] = {{"step_seconds", plan.trial->seconds}, {"busiest_stage", plan.trial->busiest_stage}};
    for (const auto& [name, seconds] : plan.trial->parts) {
      entry["trial"]["breakdown"][name + "_seconds"] = seconds;
    }
  }
  for_each_layout_field(layout, FieldWriter{entry});
  for_each_switch_field(layout, FieldWriter{entry});
  return entry;
}

void check_range(const FieldReader& read, const char* path, int64_t value, int64_t least, int64_t most) {
  if (value < least || value > most) {
    throw InputError("{}: {}{} is {}, and must be from {} to {}; {}", read.source, read.prefix, path, value,
                     least, most, remedy);
  }
}

const Json* find(const FieldReader& read, const char* path) {
  const Json::json_pointer pointer(read.prefix + path);
  return read.document.contains(pointer) && !read.document.at(pointer).is_null() ? &read.document.at(pointer)
                                                                                 : nullptr;
}

size_t length_of(const FieldReader& read, const char* path) {
  const Json* list = find(read, path);
  if (list == nullptr || !list->is_array() || list->empty()) {
    throw InputError("{}: {}{} should be a list that is not empty; {}", read.source, read.prefix, path,
                     remedy);
  }
  return list->size();
}

double read_seconds(const FieldReader& read, const char* path, bool may_be_zero = false) {
  double seconds = 0;
  read(path, seconds);
  if (!std::isfinite(seconds) || seconds < 0 || (seconds == 0 && !may_be_zero)) {
    throw InputError("{}: {}{} is {}, which is no time; {}", read.source, read.prefix, path, seconds, remedy);
  }
  return seconds;
}

void check_stage(const FieldReader& read, const Stage& stage) {
  check_range(read, "/tp", stage.tp, 1, most_devices);
  check_range(read, "/dp", stage.dp, 1, most_devices);
  check_range(read, "/cp", stage.cp, 1, most_devices);
  check_range(read, "/ep", stage.ep, 1, most_devices);
  check_range(read, "/further_replicas", stage.replicas - 1, 0, most_devices);
  check_range(read, "/etp", stage.etp, 1, most_devices);
  check_range(read, "/chunk_layers' length", std::ssize(stage.chunk_layers), 1, most_chunks);
  for (const int64_t layers : stage.chunk_layers) {
    check_range(read, "/chunk_layers", layers, 0, most_layers);
  }
  check_range(read, "/mtp_layers", stage.mtp_layers, 0, most_layers);
  check_range(read, "/recompute/layers", stage.recompute.layers, 0, most_layers);
}

TrialForecast read_trial(const FieldReader& read, int64_t stages) {
  TrialForecast trial{.seconds = read_seconds(read, "/step_seconds")};
  read("/busiest_stage", trial.busiest_stage);
  check_range(read, "/busiest_stage", trial.busiest_stage, 0, stages - 1);
  constexpr std::string_view unit = "_seconds";
  const Json* parts = find(read, "/breakdown");
  if (parts == nullptr || !parts->is_object()) {
    throw InputError("{}: {}/breakdown should be an object of times; {}", read.source, read.prefix, remedy);
  }
  for (const auto& part : parts->items()) {
    const std::string& key = part.key();
    if (key.ends_with(unit)) {
      const std::string path = (Json::json_pointer("/breakdown") / key).to_string();
      trial.parts.push_back(
          {key.substr(0, key.size() - unit.size()), read_seconds(read, path.c_str(), true)});
    }
  }
  return trial;
}

SavedPlan read_plan(const FieldReader& read, const Job& job, const std::string& name) {
  const size_t stages = length_of(read, "/stages");
  check_range(read, "/stages' length", static_cast<int64_t>(stages), 1, most_chunks);
  Layout layout{.stages = std::vector<Stage>(stages)};
  for_each_layout_field(layout, read);
  for_each_switch_field(layout, read);
  check_range(read, "/offloaded_layers", layout.tuning.offloaded_layers, 0, most_layers);
  if (find(read, "/schedule") != nullptr) {
    std::string schedule;
    read("/schedule", schedule);
    layout.schedule = find_schedule(schedule);
    if (layout.schedule == nullptr) {
      throw InputError("{}: {}/schedule is none of {}; {}", read.source, read.prefix,
                       join(names_of(schedules()), ", "), remedy);
    }
  }
  check_range(read, "/micro_batch_size", layout.micro_batch, 1, largest_batch);
  check_range(read, "/interleave_group", layout.interleave_group, 0, largest_batch);
  for (size_t index = 0; index < stages; ++index) {
    check_stage(under(read, fmt::format("/stages/{}", index)), layout.stages[index]);
  }
  const std::optional<UniformLayout> uniform = to_uniform(layout);
  if (!uniform) {
    throw InputError("{}: the stages of {} differ in more than their layers, which cannot be run; {}",
                     read.source, name, remedy);
  }
  check_range(read, "'s device count", uniform->devices, 1, most_devices);
  if (const auto violation = find_shape_violation(job, *uniform)) {
    throw InputError("{}: {} is not valid: {}", read.source, name, *violation);
  }
  SavedPlan plan{*uniform};
  std::string fingerprint;
  read("/fingerprint", fingerprint);
  read("/peak_bytes", plan.peak_bytes);
  plan.was_edited = fingerprint != fingerprint_of(job, layout);
  if (!plan.was_edited && find(read, "/step_seconds") != nullptr) {
    plan.step_seconds = read_seconds(read, "/step_seconds");
  }
  if (!plan.was_edited && find(read, "/trial") != nullptr) {
    plan.trial = read_trial(under(read, "/trial"), layout.pp());
  }
  return plan;
}

void check_format(const FieldReader& read) {
  if (const Json* format = read.document.is_object() ? find(read, "/format") : nullptr;
      format == nullptr || *format != format_name) {
    throw InputError("{} is not a plan file; `planner --save-plan FILE` writes one", read.source);
  }
  int64_t version = 0;
  read("/version", version);
  if (version > plan_format_version) {
    throw InputError("{} has plan format {}, and this release reads up to {}; use a newer Plumbline",
                     read.source, version, plan_format_version);
  }
  check_range(read, "/version", version, 1, plan_format_version);
  if (find(read, "/cluster/groups") != nullptr) {
    throw InputError(
        "{} is a plan for several GPU types, which can be planned but not yet run; plan for one "
        "type with --gpu",
        read.source);
  }
}

}  // namespace

std::string to_document(const PlanFile& file) {
  Json document{
      {"format", format_name}, {"version", plan_format_version}, {"written_by", plumbline_version()}};
  for_each_job_field(file.job, FieldWriter{document});
  for_each_optional_job_field(file.job, FieldWriter{document});
  FieldWriter{document}(fp8_recipe_path, file.job.fp8_recipe);
  document["cluster"]["devices"] = file.plans.empty() ? 0 : file.plans.front().layout.devices;
  for_each_origin_field(file, FieldWriter{document});
  document["plans"] = Json::array();
  for (const SavedPlan& plan : file.plans) {
    document["plans"].push_back(plan_json(file.job, plan));
  }
  return json_text(document);
}

PlanFile parse_plan_file(std::string_view text, const std::string& source) {
  const Json document = parse_settings(text, source);
  const FieldReader read{document, "", source, remedy, true};
  check_format(read);
  PlanFile file;
  for_each_job_field(file.job, read);
  for_each_optional_job_field(file.job, read);
  visit_optional(read, fp8_recipe_path, file.job.fp8_recipe);
  for_each_origin_field(file, read);
  check_architecture(file.job.model, source);
  check_range(read, "/job/seq_length", file.job.sequence, 1, Arguments::largest_integer);
  check_range(read, "/job/global_batch_size", file.job.global_batch, 1, largest_batch);
  check_range(read, "/job/mtp_layers", file.job.mtp_layers, 0, most_layers);
  check_range(read, "/job/lora/rank", file.job.fine_tuning.lora_rank, 0, largest_batch);
  check_range(read, "/job/document_length", file.job.document_length, 0, file.job.sequence);
  check_range(read, "/job/loss_chunks", file.job.loss_chunks, 0, largest_batch);
  if (file.job.routing_imbalance < 1) {
    throw InputError("{}: /job/routing_imbalance is below 1; {}", source, remedy);
  }
  if (file.job.optimizer_offload < 0 || file.job.optimizer_offload > 1) {
    throw InputError("{}: /job/optimizer/offload_fraction is not from 0 to 1; {}", source, remedy);
  }
  if (!std::isfinite(file.job.capacity.factor) || file.job.capacity.factor < 0) {
    throw InputError("{}: /job/capacity/factor is no capacity; {}", source, remedy);
  }
  int64_t devices = 0;
  read("/cluster/devices", devices);
  for (size_t index = 0; index < length_of(read, "/plans"); ++index) {
    const std::string name = fmt::format("plan {}", index + 1);
    file.plans.push_back(read_plan(under(read, fmt::format("/plans/{}", index)), file.job, name));
    if (file.plans.back().layout.devices != devices) {
      throw InputError("{}: {} takes {} devices, and its cluster has {}; {}", source, name,
                       file.plans.back().layout.devices, devices, remedy);
    }
  }
  return file;
}

}  // namespace plumbline::inline profile
