#include "frameworks/framework.hpp"
#include "frameworks/megatron/library.hpp"

namespace plumbline::inline frameworks {

std::vector<Framework> timed_frameworks() {
  std::vector<Framework> all{{.name = "nanotron",
                              .constants = fitted_constants(103, 20, 1.21, 1.18, 2.11, 1.06, 1),
                              .overlaps = {.gradient_reduction = true},
                              .has_ampere_attention = true,
                              .balances_stages = true},
                             {.name = "fsdp",
                              .label_words = {"composer"},
                              .constants = fitted_constants(54, 34, 1.04, 1.84, 1.49, 1.12, 2.54),
                              .overlaps = {.gradient_reduction = true, .weight_gather = true},
                              .has_ampere_attention = true,
                              .is_zero_3_validated = true},
                             {.name = "general",
                              .constants = fitted_constants(54, 34, 0.98, 1.98, 1.36, 1.05, 1),
                              .overlaps = {.gradient_reduction = true, .weight_gather = true},
                              .is_fitted = false}};
  for (Framework& framework : all) {
    framework.library = &megatron_layers();
    framework.defers_pipeline_reduction = true;
    framework.is_memory_validated = false;
  }
  return all;
}

}  // namespace plumbline::inline frameworks
