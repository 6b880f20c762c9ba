#include "planner/models.hpp"

#include <nlohmann/json.hpp>

#include "core/json/json.hpp"
#include "workload/architecture/builtin_models.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/step.hpp"

namespace plumbline::inline planner {

Report list_models() {
  Table table{.columns = {{"name", "name"},
                          {"parameters", "parameters", Unit::count},
                          {"layers", "layers"},
                          {"hidden", "hidden"},
                          {"heads", "heads"},
                          {"kv_heads", "KV heads"},
                          {"head_size", ""},
                          {"experts", "experts"},
                          {"top_k", "top-k"},
                          {"vocabulary", "vocabulary"},
                          {"max_positions", "context"}}};
  for (const auto& [name, config] : builtin_models()) {
    const Architecture model = parse_model_config(config, name);
    const auto if_sparse = [&](int64_t count) { return !model.has_experts() ? Cell() : Cell(count); };
    table.rows.push_back({name, parameter_count(model), model.layers, model.hidden, model.heads,
                          model.kv_heads, model.head_size, if_sparse(model.experts.count),
                          if_sparse(model.experts.top_k), model.vocabulary, model.max_positions});
  }
  return {
      .text = to_text(table), .json = json_text({{"models", json_rows({table})}}), .csv = to_csv({table})};
}

}  // namespace plumbline::inline planner
