#include "formats/run_settings.hpp"

#include <algorithm>
#include <array>
#include <string_view>

#include "core/ranges.hpp"

namespace plumbline::inline formats {
namespace {

/// What the busiest rank receives in a run whose routing is not forced to be even, over the mean.
/// docs/accuracy.md gives the source.
constexpr float natural_imbalance = 1.45F;

[[noreturn]] void refuse_setting(const RunCells& cells, const std::string& column, const std::string& known) {
  throw InputError("{}: {} is '{:.60}', which is not modelled; use {}", cells.place(), column,
                   cells.text(column), known);
}

/// The cell's words in lower case. Spaces, commas, colons and plus signs separate them.
std::vector<std::string> setting_words(const RunCells& cells, const std::string& column) {
  std::string text = lower_case(cells.text(column));
  std::ranges::replace_if(
      text, [](char letter) { return letter == ',' || letter == ':' || letter == '+'; }, ' ');
  return split(text, ' ');
}

bool says_off(const std::vector<std::string>& words) {
  return words.empty() || (words.size() == 1 && (words[0] == "off" || words[0] == "none" || words[0] == "0"));
}

/// Turns on the members of a set that `words` name. `switches` pairs each name with its member.
template <typename Set, typename Switches>
Set named_set(const RunCells& cells, const std::string& column, const std::vector<std::string>& words,
              const Switches& switches) {
  Set set;
  std::vector<std::string> names;
  for (const auto& [name, member] : switches) {
    names.emplace_back(name);
    set.*member = contains(words, name);
  }
  if (!std::ranges::all_of(words, [&](const std::string& word) { return contains(names, word); })) {
    refuse_setting(cells, column, "names among " + join(names, ", "));
  }
  return set;
}

void read_recipe_columns(const RunCells& cells, JobRequest& job) {
  using enum Fp8Recipe;
  constexpr std::array recipes{delayed, tensorwise, tensorwise, blockwise, mxfp8,
                               nvfp4,   delayed,    tensorwise, blockwise};
  if (const auto place =
          cells.choice("precision_recipe", {"fp8-delayed", "fp8-current", "fp8-tensorwise", "fp8-blockwise",
                                            "mxfp8", "nvfp4", "delayed", "tensorwise", "blockwise"})) {
    const Fp8Recipe recipe = recipes.at(*place);
    if (job.precision.value_or(DataType::fp8) != DataType::fp8 || job.fp8_recipe.value_or(recipe) != recipe) {
      throw InputError("{}: precision_recipe {} contradicts dtype {}; change either", cells.place(),
                       cells.text("precision_recipe"), cells.text("dtype"));
    }
    job.precision = DataType::fp8;
    job.fp8_recipe = recipe;
  }
  if (const auto type = cells.choice("grad_dtype", {"fp32", "bf16", "fp16"})) {
    job.half_gradients = *type > 0;
  }
  if (const auto gathers_fp8 = cells.flag("fp8_param_gather")) {
    job.fp8_weights = *gathers_fp8;
    job.has_given_fp8_weights = true;
  }
}

void read_routing_column(const RunCells& cells, JobRequest& job) {
  constexpr std::string_view marker = " at capacity ";
  const std::string text = join(setting_words(cells, "routing"), " ");
  if (text.empty()) {
    return;
  }
  const size_t place = text.find(marker);
  const std::string kind = text.substr(0, place);
  const double factor = place == npos ? 0 : to_number(text.substr(place + marker.size())).value_or(0);
  const bool is_padded = kind == "drop and pad";
  constexpr double most_factor = 1024;
  const bool is_factor = factor > 0 && factor <= most_factor;
  if ((kind != "forced even" && kind != "natural" && !is_padded) ||
      ((is_padded || place != npos) && !is_factor)) {
    refuse_setting(
        cells, "routing",
        "'forced even' or 'natural', with or without 'at capacity 1.1', or 'drop and pad at capacity 1'");
  }
  job.capacity = {static_cast<float>(factor), is_padded};
  if (kind == "natural") {
    // No rank receives more than its experts' capacity.
    job.routing_imbalance =
        factor > 0 ? std::clamp(job.capacity.factor, 1.0F, natural_imbalance) : natural_imbalance;
  }
}

void read_pipeline_columns(const RunCells& cells, JobRequest& job) {
  LayoutSpace& space = job.layouts;
  constexpr int64_t most_mtp_layers = 64;
  const auto mtp_layers = cells.integer("mtp_layers", most_mtp_layers, 0);
  if (cells.has("pp_layout")) {
    space.split.pattern = parse_pipeline_pattern(cells.text("pp_layout"));
  }
  job.mtp_layers = mtp_layers.value_or(space.split.pattern ? space.split.pattern->mtp_layers : 0);
  const std::vector<std::string> names = names_of(schedules());
  if (const auto place = cells.choice("schedule", names)) {
    space.schedule = names[*place];
  }
}

void read_recomputed_column(const RunCells& cells, LayoutSpace& space) {
  std::vector<std::string> words = setting_words(cells, "recompute_modules");
  std::ranges::replace(words, std::string("per-op"), std::string("per_op"));
  if (says_off(words)) {
    return;
  }
  if (space.recompute && space.recompute->granularity != RecomputeGranularity::selective) {
    throw InputError(
        "{}: recompute is {}, but recompute_modules is '{:.60}'; make recompute selective, or leave the "
        "modules blank",
        cells.place(), cells.text("recompute"), cells.text("recompute_modules"));
  }
  space.recompute = Recompute::selective(
      named_set<RecomputeModules>(cells, "recompute_modules", words, recompute_module_names()));
}

void read_graph_column(const RunCells& cells, JobRequest& job) {
  const std::vector<std::string> words = setting_words(cells, "cuda_graphs");
  if (says_off(words)) {
    return;
  }
  // "on" is as much of each layer as has static shapes.
  const bool is_padded = job.capacity.is_padded;
  job.layouts.graphs = words == std::vector<std::string>{"on"}
                           ? GraphScopes{.attn = true,
                                         .mlp = true,
                                         .moe = is_padded,
                                         .moe_router = !is_padded,
                                         .moe_preprocess = !is_padded}
                           : named_set<GraphScopes>(cells, "cuda_graphs", words, graph_scope_names());
}

void read_offload_column(const RunCells& cells, LayoutSpace& space) {
  std::vector<std::string> words = setting_words(cells, "offload");
  if (says_off(words)) {
    return;
  }
  const bool counts_layers = words.size() == 4 && words[1] == "of" && words[3].starts_with("layer");
  const int64_t layers = counts_layers ? to_integer(words[2]).value_or(0) : 0;
  if (words.size() < 2 || words[0] != "activations" ||
      (counts_layers && (layers < 1 || layers > most_layers))) {
    refuse_setting(cells, "offload",
                   "a form such as 'activations: expert_fc1 moe_act' or 'activations of 20 layers'");
  }
  if (counts_layers) {
    space.offloaded_layers = layers;
  } else {
    words.erase(words.begin());
    space.offloaded_modules = named_set<OffloadModules>(cells, "offload", words, offload_module_names());
  }
}

}  // namespace

void read_run_settings(const RunCells& cells, JobRequest& job) {
  // A refusal must not leave the columns after it looking unused.
  for (const char* column :
       {"precision_recipe", "grad_dtype", "fp8_param_gather", "routing", "mtp_layers", "pp_layout",
        "schedule", "recompute_modules", "cuda_graphs", "offload", "dispatcher", "ep_overlap", "compile"}) {
    cells.has(column);
  }
  LayoutSpace& space = job.layouts;
  read_recipe_columns(cells, job);
  read_routing_column(cells, job);
  read_pipeline_columns(cells, job);
  read_recomputed_column(cells, space);
  read_graph_column(cells, job);
  read_offload_column(cells, space);
  if (const auto place = cells.choice("dispatcher", {"alltoall", "deepep", "hybridep"})) {
    space.dispatcher = static_cast<Dispatcher>(*place);
  }
  if (const auto is_compiled = cells.flag("compile")) {
    job.engine.kernels = *is_compiled ? LayerKernels::compiled : LayerKernels::eager;
  }
  // Published recipes turn the two on together.
  space.overlap_expert_exchange = space.delay_weight_gradients = cells.flag("ep_overlap");
}

}  // namespace plumbline::inline formats
