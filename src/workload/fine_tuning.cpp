#include "workload/fine_tuning.hpp"

#include <fmt/core.h>

#include <array>

#include "core/ranges.hpp"
#include "core/text.hpp"

namespace plumbline::inline workload {
namespace {

constexpr auto projection_names = std::to_array<const char*>({"none",
                                                              "query",
                                                              "key",
                                                              "value",
                                                              "qkv",
                                                              "output",
                                                              "gate",
                                                              "up",
                                                              "gate_up",
                                                              "down",
                                                              "query_down",
                                                              "query_up",
                                                              "kv_down",
                                                              "kv_up",
                                                              "mixer_in",
                                                              "mixer_out",
                                                              "delta_qkv",
                                                              "delta_z",
                                                              "delta_b",
                                                              "delta_a",
                                                              "delta_qkvz",
                                                              "delta_ba",
                                                              "router",
                                                              "shared_gate",
                                                              "expert_gate_up",
                                                              "expert_gate_and_up",
                                                              "expert_down",
                                                              "other"});
static_assert(projection_names.size() == static_cast<size_t>(Projection::other) + 1);

}  // namespace

std::vector<std::string> names_of(Projections projections) {
  std::vector<std::string> names;
  for (size_t index = 1; index < projection_names.size(); ++index) {
    if (projections.has(static_cast<Projection>(index))) {
      names.emplace_back(projection_names.at(index));
    }
  }
  return names;
}

Projections projections_named(const std::vector<std::string>& names) {
  Projections projections;
  for (size_t index = 1; index < projection_names.size(); ++index) {
    if (contains(names, projection_names.at(index))) {
      projections.add({static_cast<Projection>(index)});
    }
  }
  return projections;
}

std::span<const FrozenModuleName> frozen_module_names() {
  static constexpr auto names = std::to_array<FrozenModuleName>({{"embedding", &FrozenModules::embedding},
                                                                 {"attention", &FrozenModules::attention},
                                                                 {"mlp", &FrozenModules::mlp},
                                                                 {"router", &FrozenModules::router},
                                                                 {"experts", &FrozenModules::experts},
                                                                 {"head", &FrozenModules::head}});
  return names;
}

std::vector<std::string> names_of(const FrozenModules& modules) {
  std::vector<std::string> names;
  for (const auto& [name, is_frozen] : frozen_module_names()) {
    if (modules.*is_frozen) {
      names.emplace_back(name);
    }
  }
  return names;
}

std::string summary(const FineTuning& tuning, int64_t frozen_layers) {
  std::vector<std::string> parts;
  if (tuning.has_lora()) {
    parts.push_back(fmt::format("{}LoRA of rank {}", tuning.is_quantised ? "Q" : "", tuning.lora_rank));
  }
  if (tuning.saves_embedding) {
    parts.emplace_back("trained embedding");
  }
  if (tuning.saves_head) {
    parts.emplace_back("trained head");
  }
  if (tuning.frozen != FrozenModules()) {
    parts.push_back("frozen " + join(names_of(tuning.frozen), "+"));
  }
  if (frozen_layers > 0) {
    parts.push_back(counted(frozen_layers, "frozen layer"));
  }
  return join(parts, ", ");
}

}  // namespace plumbline::inline workload
