#include "model/timing/part_times.hpp"

#include <algorithm>
#include <cmath>

namespace plumbline {
namespace {

Part part_of(const Kernel& kernel) {
  if (std::holds_alternative<Gemm>(kernel) || std::holds_alternative<GroupedGemm>(kernel)) {
    return Part::gemms;
  }
  return std::holds_alternative<Attention>(kernel) ? Part::attention : Part::other_kernels;
}

EstimatedOperation estimate_kernel(const Operation& operation, Estimator& estimator) {
  const auto& kernel = std::get<Kernel>(operation.work);
  const Part kind = part_of(kernel);
  return {&estimator.estimate(kernel),
          kind == Part::gemms       ? &StepConstants::gemm_factor
          : kind == Part::attention ? &StepConstants::attention_factor
                                    : &StepConstants::pointwise_factor,
          part_of(operation)};
}

EstimatedOperation estimate_group_work(const Operation& operation, const Placements& placements, Part part,
                                       Estimator& estimator) {
  const auto& work = std::get<GroupCollective>(operation.work);
  EstimatedOperation estimated =
      estimate_collective(work.collective, placements[work.group], part, estimator);
  constexpr int64_t most_meeting_hosts = 8;
  estimated.meeting_hosts =
      work.collective.kind == CollectiveKind::sendrecv
          ? 2
          : static_cast<int>(std::min(placements[work.group].ranks, most_meeting_hosts));
  estimated.overlap = estimator.cluster().is_gpu ? operation.overlap : Overlap::none;
  return estimated;
}

double exposed_seconds(double seconds, double hidden_seconds, const StepConstants& constants) {
  return seconds - hidden_seconds * (1 - std::min(constants.overlap_loss, 1.0));
}

}  // namespace

std::string_view to_string(Part part) {
  constexpr std::array<std::string_view, part_count> names{"products",
                                                           "attention",
                                                           "other_kernels",
                                                           "recompute",
                                                           "host",
                                                           "tp_communication",
                                                           "cp_communication",
                                                           "expert_communication",
                                                           "pipeline_transfers",
                                                           "pipeline_idle",
                                                           "gradient_reduction",
                                                           "weight_gather",
                                                           "optimizer",
                                                           "stragglers"};
  return names.at(static_cast<size_t>(part));
}

bool is_communication(Part part) {
  return part >= Part::tp_communication && part <= Part::weight_gather && part != Part::pipeline_idle;
}

Part part_of(const Operation& operation) {
  const auto* work = std::get_if<GroupCollective>(&operation.work);
  if (work == nullptr) {
    return operation.recomputed ? Part::recompute : part_of(std::get<Kernel>(operation.work));
  }
  if (work->group == Group::context) {
    return Part::cp_communication;
  }
  return work->group == Group::tensor ? Part::tp_communication : Part::expert_communication;
}

Placements placements_of(const Layout& layout, int64_t stage, int64_t devices_per_node,
                         int64_t domain_devices) {
  Placements placements;
  for (size_t index = 0; index < placements.groups.size(); ++index) {
    GroupPlacement& group = placements.groups.at(index);
    group = placement_of(static_cast<Group>(index), layout, stage, devices_per_node);
    if (domain_devices > devices_per_node && group.ranks > 2) {
      const int64_t domains = placement_of(static_cast<Group>(index), layout, stage, domain_devices).nodes;
      group.nodes = std::max(group.nodes, (domains - 1) * (domain_devices / devices_per_node) + 1);
    }
  }
  return placements;
}

std::vector<Placements> placements_of_stages(const Layout& layout, int64_t devices_per_node,
                                             int64_t domain_devices) {
  const auto degrees_of = [&](int64_t stage) {
    const Stage& of = layout.stages[stage];
    return std::array{of.tp, of.cp, of.dp, of.ep, of.etp};
  };
  std::vector<Placements> all;
  all.reserve(layout.stages.size());
  // Equal stages of whole nodes sit alike.
  bool is_alike = layout.stages.front().devices() % std::max(devices_per_node, domain_devices) == 0;
  for (int64_t stage = 0; stage < layout.pp(); ++stage) {
    is_alike = is_alike && degrees_of(stage) == degrees_of(0);
    all.push_back(is_alike && stage > 0 ? all.front()
                                        : placements_of(layout, stage, devices_per_node, domain_devices));
  }
  return all;
}

EstimatedOperation estimate_collective(const Collective& collective, GroupPlacement group, Part part,
                                       Estimator& estimator) {
  return {&estimator.estimate(collective, group),
          group.nodes > 1 ? &StepConstants::network_factor : &StepConstants::link_factor, part};
}

EstimatedList estimate_pass(const std::vector<Operation>& operations, const Placements& placements,
                            Estimator& estimator) {
  EstimatedList list;
  list.reserve(operations.size());
  for (const Operation& operation : operations) {
    list.push_back(std::holds_alternative<Kernel>(operation.work)
                       ? estimate_kernel(operation, estimator)
                       : estimate_group_work(operation, placements, part_of(operation), estimator));
  }
  return list;
}

EstimatedList estimate_update(const std::vector<Operation>& operations, const Placements& placements,
                              Estimator& estimator) {
  EstimatedList list;
  for (const Operation& operation : operations) {
    const auto* work = std::get_if<GroupCollective>(&operation.work);
    if (work == nullptr) {
      list.push_back({&estimator.estimate(std::get<Kernel>(operation.work)), &StepConstants::optimizer_factor,
                      Part::optimizer});
      continue;
    }
    const Part part = work->collective.kind == CollectiveKind::all_gather ? Part::weight_gather
                      : work->group == Group::world                       ? Part::optimizer
                                                                          : Part::gradient_reduction;
    list.push_back(estimate_group_work(operation, placements, part, estimator));
  }
  return list;
}

double total_seconds(const Charges& charges) {
  double seconds = 0;
  for (const Charge& charge : charges) {
    seconds += charge.seconds;
  }
  return seconds;
}

Charges charge_pass(const EstimatedList& operations, const StepConstants& constants, bool with_host) {
  Charges charges;
  charges.reserve(operations.size() + 1);
  double host_seconds = 0;
  // Of each kernel, the time that no collective runs beside yet.
  std::vector<double> free_seconds;
  free_seconds.reserve(operations.size());
  for (const EstimatedOperation& operation : operations) {
    charges.push_back({&operation, operation.part, operation.seconds(constants)});
    free_seconds.push_back(operation.is_collective() ? 0 : charges.back().seconds);
    host_seconds += operation.is_collective() ? operation.meeting_hosts * constants.collective_launch_seconds
                                              : constants.kernel_launch_seconds;
  }
  for (size_t index = 0; index < operations.size(); ++index) {
    const Overlap overlap = operations[index].overlap;
    const size_t beside = overlap == Overlap::next ? index + 1 : index - 1;
    if ((overlap == Overlap::next || overlap == Overlap::previous) && beside < operations.size()) {
      const double hidden_seconds = std::min(charges[index].seconds, free_seconds[beside]);
      free_seconds[beside] -= hidden_seconds;
      charges[index].seconds = exposed_seconds(charges[index].seconds, hidden_seconds, constants);
    }
  }
  if (with_host && host_seconds > 0) {
    // The host runs ahead during long kernels and falls behind during short ones, so the corner is round.
    const double device_seconds = total_seconds(charges);
    const double seconds =
        std::sqrt(std::hypot(device_seconds * device_seconds, host_seconds * host_seconds));
    charges.push_back({nullptr, Part::host, std::max(0.0, seconds - device_seconds)});
  }
  return charges;
}

double overlapping_seconds(const EstimatedList& operations, const StepConstants& constants) {
  double seconds = 0;
  for (const EstimatedOperation& operation : operations) {
    seconds += operation.overlap != Overlap::none ? operation.seconds(constants) : 0;
  }
  return seconds;
}

void charge_beside(const EstimatedList& operations, double hidden_seconds, const StepConstants& constants,
                   Charges& charges) {
  const double whole_seconds = overlapping_seconds(operations, constants);
  const double hidden_share = whole_seconds > 0 ? std::clamp(hidden_seconds / whole_seconds, 0.0, 1.0) : 0;
  for (const EstimatedOperation& operation : operations) {
    const double seconds = operation.seconds(constants);
    charges.push_back(
        {&operation, operation.part,
         exposed_seconds(seconds, operation.overlap != Overlap::none ? seconds * hidden_share : 0,
                         constants)});
  }
}

}  // namespace plumbline
