#include "frameworks/framework.hpp"
#include "frameworks/megatron/library.hpp"
#include "frameworks/megatron/switches.hpp"

namespace plumbline::inline frameworks {

std::vector<Framework> megatron_frameworks() {
  const LayerLibrary* library = &megatron_layers();
  return {{.name = "megatron-deepspeed",
           .library = library,
           .constants = fitted_constants({54.4, 22.8, 650, 0.941, 1.71, 1.25, 0.8, 1.01, 0.017}),
           .overlaps = {.pipeline = false},
           .sharding = Sharding::none,
           .dropout = 0.1F,
           .splits_transfers = true},
          {.name = "megatron-bridge",
           .label_words = {"bridge", "nemo"},
           .library = library,
           .constants = fitted_constants({99, 27, 390, 1.05, 1, 1.63, 1.3, 1, 0.005}),
           .overlaps = {.tensor_parallel = true, .gradient_reduction = true, .weight_gather = true},
           .set_expert_job = set_megatron_job,
           .set_expert_switches = set_megatron_switches},
          {.name = "megatron-legacy",
           .label_words = {"megatron-lm (2021", "megatron-lm (2022"},
           .library = library,
           .constants = fitted_constants({52, 35, 800, 0.976, 1.71, 1.17, 1.41, 1, 0.004}),
           .overlaps = {.pipeline = false},
           .sharding = Sharding::none,
           .dropout = 0.1F,
           .splits_transfers = true},
          {.name = "megatron",
           .library = library,
           .constants = fitted_constants({55, 33, 970, 1.05, 1, 2.03, 1.66, 1, 0.003}),
           .overlaps = {.gradient_reduction = true, .weight_gather = true},
           .overlaps_on_request = true,
           .is_limited_to_megatron_arguments = true,
           .set_expert_job = set_megatron_job,
           .set_expert_switches = set_megatron_switches}};
}

}  // namespace plumbline::inline frameworks
