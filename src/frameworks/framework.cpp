#include "frameworks/framework.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline frameworks {
namespace {

/// DeepEP is built for nodes of eight GPUs on NVLink.
constexpr int64_t deepep_node_devices = 8;

/// Both libraries need Hopper or a later data-centre GPU.
Dispatcher best_dispatcher(const Topology& machine, int64_t linked_devices) {
  const double capability = machine.gpu->compute_capability;
  if (capability < 9 || capability >= 12 || linked_devices == 1) {
    return Dispatcher::all_to_all;
  }
  if (machine.gpu->link_domain_devices > 0) {
    return Dispatcher::hybridep;
  }
  return linked_devices == deepep_node_devices || machine.devices <= linked_devices ? Dispatcher::deepep
                                                                                    : Dispatcher::all_to_all;
}

}  // namespace

StepConstants fitted_constants(const OwnConstants& own) {
  return {.kernel_launch_seconds = own.kernel_launch_us / 1e6,
          .collective_launch_seconds = own.collective_launch_us / 1e6,
          .pass_seconds = own.pass_us / 1e6,
          .gemm_factor = own.gemm,
          .attention_factor = own.attention,
          .pointwise_factor = own.pointwise,
          .optimizer_factor = own.optimizer,
          .network_factor = own.network,
          .overlap_loss = 0.15,
          .node_spread = own.node_spread,
          .expert_launch_seconds = 29e-6,
          .exchange_overlap_loss = 0.13};
}

std::span<const StepConstantName> step_constant_names() {
  static constexpr std::array<StepConstantName, 13> names{
      {{"kernel_launch_seconds", &StepConstants::kernel_launch_seconds, 0.7},
       {"collective_launch_seconds", &StepConstants::collective_launch_seconds, 0.7},
       {"pass_seconds", &StepConstants::pass_seconds, 1},
       {"product_factor", &StepConstants::gemm_factor, 0.1},
       {"attention_factor", &StepConstants::attention_factor, 0.4},
       {"pointwise_factor", &StepConstants::pointwise_factor, 0.5},
       {"optimizer_factor", &StepConstants::optimizer_factor, 0.5},
       {"link_factor", &StepConstants::link_factor, 0.25},
       {"network_factor", &StepConstants::network_factor, 0.4},
       {"overlap_loss", &StepConstants::overlap_loss, 0.5},
       {"node_spread", &StepConstants::node_spread, 0.7},
       {"expert_launch_seconds", &StepConstants::expert_launch_seconds, 0.7},
       {"exchange_overlap_loss", &StepConstants::exchange_overlap_loss, 0.5}}};
  return names;
}

const std::vector<Framework>& all_frameworks() {
  static const std::vector<Framework> all = [] {
    std::vector<Framework> list = torchtitan_frameworks();
    append_range(list, megatron_frameworks());
    append_range(list, timed_frameworks());
    list.push_back(deepspeed_framework());
    append_range(list, transformers_frameworks());
    list.push_back(native_framework());
    return list;
  }();
  return all;
}

std::vector<std::string> framework_names() {
  std::vector<std::string> names = transformed(all_frameworks(), &Framework::name);
  std::ranges::sort(names);
  return names;
}

std::optional<Framework> find_framework(std::string_view label) {
  const std::string text = with_hyphens(lower_case(label));
  // The first match decides, so software comes before the software that it is built on.
  for (const Framework& framework : all_frameworks()) {
    const auto is_in_label = [&](const std::string& word) { return text.find(word) != std::string::npos; };
    if (is_in_label(framework.name) || std::ranges::any_of(framework.label_words, is_in_label)) {
      return framework;
    }
  }
  return std::nullopt;
}

Framework general_framework() { return find_framework("general").value(); }

Framework default_framework(bool is_gpu) {
  return is_gpu ? find_framework("megatron").value() : native_framework();
}

Framework resolve_framework(const std::optional<std::string>& label, bool is_gpu,
                            std::vector<std::string>& notes) {
  const auto known = label ? find_framework(*label) : default_framework(is_gpu);
  if (!known) {
    notes.push_back(fmt::format("The framework '{}' is not known, so it gets general defaults.", *label));
  }
  return known.value_or(general_framework());
}

Framework release_for(Framework framework, const JobRequest& request, std::vector<std::string>& notes) {
  const char* older = framework.older_release_for != nullptr ? framework.older_release_for(request) : nullptr;
  if (older == nullptr) {
    return framework;
  }
  notes.push_back(fmt::format("The current {} lacks this precision or recompute, so the job is one of {}.",
                              framework.name, older));
  return find_framework(older).value();
}

const LayerLibrary& library_on(const Framework& framework, bool is_gpu) {
  return is_gpu ? *framework.library : native_layers;
}

const LayerLibrary* find_library(std::string_view name) {
  const auto found =
      std::ranges::find(all_frameworks(), name, [](const Framework& one) { return one.library->name; });
  return found == all_frameworks().end() ? nullptr : found->library;
}

void offer_switches(const JobRequest& request, const Topology& machine, const Framework& framework, Job& job,
                    LayoutSpace& space) {
  if (request.keeps_default_switches || !machine.is_gpu || !machine.gpu ||
      framework.set_expert_job == nullptr) {
    return;
  }
  const bool has_nvlink = !machine.gpu->link_pcie && !machine.gpu->link_mesh;
  const int64_t linked_devices =
      !has_nvlink ? 1 : std::max(std::min(machine.link().devices, machine.devices), machine.devices_per_node);
  space.offer = {linked_devices, best_dispatcher(machine, linked_devices),
                 std::max(linked_devices, machine.devices_per_node)};
  framework.set_expert_job(request, machine, space, job);
}

LayoutSpace with_defaults(const Job& job, const LayoutSpace& space, const Framework& framework) {
  LayoutSpace settled = with_library_defaults(job, space);
  if (job.library->engine != nullptr && !settled.sharding) {
    const bool must_shard = job.offloads_weights || space.replicas > 1;
    settled.sharding = must_shard ? Sharding::weights : framework.sharding;
  }
  return settled;
}

void set_switches(const Job& job, const LayoutSpace& space, const Framework& framework,
                  UniformLayout& layout) {
  const Overlaps& usual = framework.overlaps;
  const bool reduction = space.overlap_gradient_reduction.value_or(usual.gradient_reduction);
  layout.overlaps = {
      .tensor_parallel = layout.tp > 1 && space.overlap_tensor_parallel.value_or(usual.tensor_parallel &&
                                                                                 layout.sequence_parallel),
      .gradient_reduction = reduction,
      .weight_gather = space.overlap_weight_gather.value_or(usual.weight_gather && reduction &&
                                                            layout.sharding != Sharding::none),
      .pipeline = space.overlap_pipeline.value_or(usual.pipeline)};
  set_given_switches(job.model, space, layout);
  if (space.offer && framework.set_expert_switches != nullptr) {
    framework.set_expert_switches(job, space, layout);
  }
}

std::vector<const Schedule*> schedules_of(const LayoutSpace& space, const Framework& framework) {
  if (!space.schedule) {
    return framework.schedules;
  }
  const Schedule* schedule = find_schedule(*space.schedule);
  if (!contains(framework.schedules, schedule)) {
    throw InputError("{} has no {} schedule; use --schedule {}, or another --framework", framework.name,
                     *space.schedule, join(names_of(framework.schedules), " or "))
        .about({"schedule", "framework"});
  }
  return {schedule};
}

void check_schedule(const LayoutSpace& space, const Framework& framework, const UniformLayout& layout) {
  schedules_of(space, framework);
  if (space.schedule && *space.schedule != layout.schedule_name()) {
    throw InputError("--schedule {} contradicts VPP {}, with which the schedule is {}; change either",
                     *space.schedule, layout.vpp, layout.schedule_name())
        .about({"schedule", "vpp"});
  }
}

UniformLayout given_layout(const Job& job, const LayoutSpace& space, const Framework& framework) {
  UniformLayout layout = fixed_layout(job.model, with_defaults(job, space, framework));
  layout.schedule = schedules_of(space, framework).front();
  Recompute& recompute = layout.recompute;
  if (recompute.is_uniform()) {
    recompute = Recompute::uniform(std::max<int64_t>(recompute.layers, 1));
  }
  set_switches(job, space, framework, layout);
  check_schedule(space, framework, layout);
  return layout;
}

}  // namespace plumbline::inline frameworks
