#include "frameworks/framework.hpp"
#include "frameworks/megatron/library.hpp"

namespace plumbline::inline frameworks {

std::vector<Framework> timed_frameworks() {
  std::vector<Framework> all{
      {.name = "nanotron",
       .constants = fitted_constants({97, 21, 840, 1.27, 1.29, 1.13, 1.32, 1, 0.004}),
       .overlaps = {.gradient_reduction = true},
       .has_ampere_attention = true,
       .balances_stages = true},
      {.name = "composer",
       .label_words = {"foundry"},
       .constants = fitted_constants({51, 34, 1100, 1.02, 1.84, 1.37, 1.46, 2.5, 0.02}),
       .overlaps = {.gradient_reduction = true, .weight_gather = true},
       .has_ampere_attention = true,
       .is_zero_3_validated = true},
      {.name = "general",
       .constants = fitted_constants({51, 34, 990, 1.01, 1.71, 1.36, 1.3, 1, 0.004}),
       .overlaps = {.gradient_reduction = true, .weight_gather = true},
       .is_fitted = false}};
  for (Framework& framework : all) {
    framework.library = &megatron_layers();
    framework.defers_pipeline_reduction = true;
    framework.is_memory_validated = framework.is_memory_modelled = false;
  }
  return all;
}

}  // namespace plumbline::inline frameworks
