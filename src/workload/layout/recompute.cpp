#include "workload/layout/recompute.hpp"

#include <fmt/core.h>

#include <array>

#include "core/text.hpp"

namespace plumbline::inline workload {

std::span<const RecomputeModuleName> recompute_module_names() {
  static constexpr auto names = std::to_array<RecomputeModuleName>({
      {"core_attn", &RecomputeModules::core_attn},
      {"moe_act", &RecomputeModules::moe_act},
      {"layernorm", &RecomputeModules::layernorm},
      {"mla_up_proj", &RecomputeModules::mla_up_proj},
      {"gdn_norm_out", &RecomputeModules::gdn_norm_out},
      {"gdn", &RecomputeModules::gdn},
      {"mlp", &RecomputeModules::mlp},
      {"shared_experts", &RecomputeModules::shared_experts},
      {"moe", &RecomputeModules::moe},
      {"per_op", &RecomputeModules::per_op},
  });
  return names;
}

std::vector<std::string> names_of(const RecomputeModules& modules) {
  std::vector<std::string> names;
  for (const auto& [name, chosen] : recompute_module_names()) {
    if (modules.*chosen) {
      names.emplace_back(name);
    }
  }
  return names;
}

std::string_view to_string(RecomputeGranularity granularity) {
  constexpr std::array<std::string_view, 3> names{"none", "selective", "full"};
  return names.at(static_cast<size_t>(granularity));
}

std::string_view to_string(RecomputeMethod method) {
  constexpr std::array<std::string_view, 4> names{"unset", "uniform", "block", "every"};
  return names.at(static_cast<size_t>(method));
}

std::string to_string(const Recompute& recompute) {
  if (recompute.granularity == RecomputeGranularity::selective) {
    return "selective " + join(names_of(recompute.modules), "+");
  }
  if (recompute.granularity == RecomputeGranularity::none || recompute == Recompute::full) {
    return std::string(to_string(recompute.granularity));
  }
  return fmt::format("{} {}", to_string(recompute.method), recompute.layers);
}

std::string recompute_text(const Recompute& recompute) {
  if (recompute.granularity == RecomputeGranularity::selective) {
    return "selective recompute of " + join(names_of(recompute.modules), "+");
  }
  if (recompute.granularity == RecomputeGranularity::none) {
    return "no recompute";
  }
  if (recompute.method == RecomputeMethod::block) {
    return fmt::format("full recompute of {} per chunk", counted(recompute.layers, "layer"));
  }
  if (recompute.method == RecomputeMethod::every) {
    return fmt::format("full recompute of one layer in {}", recompute.layers);
  }
  return recompute.layers > 1 ? fmt::format("full recompute in groups of {}", recompute.layers)
                              : "full recompute";
}

std::string recompute_cell(const Recompute& recompute) {
  if (recompute.method == RecomputeMethod::block) {
    return fmt::format("full, {} per chunk", counted(recompute.layers, "layer"));
  }
  if (recompute.method == RecomputeMethod::every) {
    return fmt::format("full, one layer in {}", recompute.layers);
  }
  return recompute.layers > 1 ? fmt::format("full, in groups of {}", recompute.layers) : to_string(recompute);
}

}  // namespace plumbline::inline workload
