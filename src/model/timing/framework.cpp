#include "model/timing/framework.hpp"

#include <algorithm>
#include <array>

#include "core/text.hpp"

namespace plumbline {
namespace {

constexpr Overlaps hides_data_parallel{.gradient_reduction = true, .weight_gather = true};

/// From benchmarks/fit_constants.cpp. Those that no framework has of its own are the same for all.
constexpr StepConstants fitted(double kernel_launch_us, double collective_launch_us, double product,
                               double attention, double pointwise, double optimizer, double network) {
  return {.kernel_launch_seconds = kernel_launch_us / 1e6,
          .collective_launch_seconds = collective_launch_us / 1e6,
          .pass_seconds = 690e-6,
          .gemm_factor = product,
          .attention_factor = attention,
          .pointwise_factor = pointwise,
          .optimizer_factor = optimizer,
          .network_factor = network,
          .overlap_loss = 0.15,
          .node_spread = 0.0126};
}

/// The first that a label holds decides, so the more particular come first.
struct Spelling {
  std::string_view word;
  std::string_view framework;
};
constexpr std::array<Spelling, 12> spellings{{{"deepspeed", "megatron-deepspeed"},
                                              {"bridge", "megatron-bridge"},
                                              {"nemo", "megatron-bridge"},
                                              {"megatron-legacy", "megatron-legacy"},
                                              {"megatron-lm (2021", "megatron-legacy"},
                                              {"megatron-lm (2022", "megatron-legacy"},
                                              {"megatron", "megatron"},
                                              {"nanotron", "nanotron"},
                                              {"fsdp", "fsdp"},
                                              {"composer", "fsdp"},
                                              {"plumbline", "plumbline"},
                                              {"general", "general"}}};

Framework named(std::string_view name) {
  return *std::find_if(frameworks().begin(), frameworks().end(),
                       [&](const Framework& framework) { return framework.name == name; });
}

}  // namespace

std::span<const StepConstantName> step_constant_names() {
  static constexpr std::array<StepConstantName, 11> names{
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
       {"node_spread", &StepConstants::node_spread, 0.7}}};
  return names;
}

const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> all{{.name = "megatron",
                                           .constants = fitted(51, 33, 1.05, 1.25, 1.65, 1.89, 1),
                                           .overlaps = hides_data_parallel,
                                           .overlaps_on_request = true},
                                          {.name = "megatron-bridge",
                                           .constants = fitted(51, 33, 1, 1, 1, 1, 1),
                                           .overlaps = {true, true, true},
                                           .is_fitted = false},
                                          {.name = "megatron-legacy",
                                           .constants = fitted(55, 35, 0.95, 1.98, 1.27, 1.35, 0.98),
                                           .overlaps = {.pipeline = false},
                                           .sharding = Sharding::none,
                                           .splits_transfers = true,
                                           .dropout = 0.1F},
                                          {.name = "megatron-deepspeed",
                                           .constants = fitted(56, 21, 0.945, 1.98, 1.36, 0.68, 1),
                                           .overlaps = {.pipeline = false},
                                           .sharding = Sharding::none,
                                           .splits_transfers = true,
                                           .dropout = 0.1F},
                                          {.name = "nanotron",
                                           .constants = fitted(103, 20, 1.21, 1.18, 2.11, 1.06, 1),
                                           .overlaps = {.gradient_reduction = true},
                                           .has_ampere_attention = true,
                                           .balances_stages = true},
                                          {.name = "fsdp",
                                           .constants = fitted(54, 34, 1.04, 1.84, 1.49, 1.12, 2.54),
                                           .overlaps = hides_data_parallel,
                                           .has_ampere_attention = true},
                                          {.name = "general",
                                           .constants = fitted(54, 34, 0.98, 1.98, 1.36, 1.05, 1),
                                           .overlaps = hides_data_parallel,
                                           .is_fitted = false},
                                          {.name = "plumbline"}};
  return all;
}

std::optional<Framework> find_framework(std::string_view label) {
  std::string text = lower_case(label);
  std::replace(text.begin(), text.end(), '_', '-');
  for (const auto& [word, framework] : spellings) {
    if (text.find(word) != std::string::npos) {
      return named(framework);
    }
  }
  return std::nullopt;
}

Framework general_framework() { return named("general"); }

Framework default_framework(Runtime runtime) {
  return named(runtime == Runtime::megatron ? "megatron" : "plumbline");
}

}  // namespace plumbline
