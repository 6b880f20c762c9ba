#include "formats/run_table.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <tuple>

#include "core/error.hpp"
#include "core/files/input_text.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "formats/csv_rows.hpp"
#include "formats/run_cells.hpp"
#include "formats/run_settings.hpp"
#include "workload/architecture/builtin_models.hpp"
#include "workload/architecture/model_config.hpp"

namespace plumbline::inline formats {
namespace {

constexpr int64_t widest_group = 1024;

void read_experts(const RunCells& cells, Architecture& model) {
  if (cells.count("experts") == 0) {
    return;
  }
  model.experts = {.count = cells.required("experts"),
                   .top_k = cells.required("top_k"),
                   .width = cells.integer("expert_ffn").value_or(model.mlp_width),
                   .shared_width = cells.count("shared_expert_ffn")};
  for (int64_t layer = cells.count("dense_layers"); layer < model.layers; ++layer) {
    model.experts.layers.push_back(layer);
  }
}

/// A gated model is taken to be in Llama's style, and any other in GPT's.
Architecture read_model(const RunCells& cells) {
  const bool gated = cells.flag("gated").value_or(false);
  Architecture model{.name = cells.text("model").empty() ? "the model" : cells.text("model"),
                     .layers = cells.required("layers", most_layers),
                     .hidden = cells.required("hidden"),
                     .heads = cells.required("heads"),
                     .vocabulary = cells.required("vocab"),
                     .max_positions = cells.required("seq"),
                     .norm = gated ? NormKind::rms : NormKind::layer,
                     .activation = gated ? ActivationFunction::silu : ActivationFunction::gelu,
                     .gated_mlp = gated,
                     .rotary = gated,
                     .qkv_bias = !gated,
                     .output_bias = !gated,
                     .mlp_bias = !gated,
                     .tied_embeddings = cells.flag("tied_embeddings").value_or(!gated)};
  model.kv_heads = cells.integer("kv_heads").value_or(model.heads);
  model.head_size = cells.integer("head_dim").value_or(model.hidden / model.heads);
  model.mlp_width = cells.required("ffn");
  if (cells.count("kv_lora_rank") > 0) {
    model.latent = {cells.count("q_lora_rank"), cells.count("kv_lora_rank"), model.head_size};
    model.rotary = true;
    model.rotary_size = cells.required("rope_dim");
    model.head_size += model.rotary_size;
  }
  read_experts(cells, model);
  check_architecture(model, cells.place());
  return model;
}

/// A built-in model of the same name and sizes has what the columns cannot say, such as QK norm and the
/// router's groups.
Architecture completed_by_name(Architecture model) {
  const auto builtin = builtin_model(model.name);
  if (!builtin) {
    return model;
  }
  const auto sizes = [](const Architecture& any) {
    const Experts& experts = any.experts;
    return std::tuple(any.layers, any.hidden, any.heads, any.kv_heads, any.head_size,
                      any.has_dense_mlp() ? any.mlp_width : 0, any.vocabulary, any.gated_mlp,
                      any.tied_embeddings, any.latent, experts.layers, experts.count, experts.top_k,
                      experts.width, experts.shared_width);
  };
  Architecture known = parse_model_config(builtin->config, builtin->name);
  if (sizes(known) != sizes(model)) {
    return model;
  }
  known.name = model.name;
  known.max_positions = model.max_positions;
  return known;
}

LayoutSpace read_layout(const RunCells& cells) {
  LayoutSpace space{.tp = cells.integer("tp", most_devices).value_or(1),
                    .pp = cells.integer("pp", widest_group).value_or(1),
                    .micro_batch = cells.integer("micro_batch", largest_batch),
                    .sequence_parallel = cells.flag("sequence_parallel"),
                    .cp = cells.integer("cp", widest_group).value_or(1),
                    .ep = cells.integer("ep", most_devices).value_or(1),
                    .etp = cells.integer("etp", most_devices).value_or(1),
                    .vpp = cells.integer("vpp", widest_group),
                    .overlap_tensor_parallel = cells.flag("tp_overlap"),
                    .overlap_gradient_reduction = cells.flag("dp_overlap")};
  if (const auto recompute = cells.choice("recompute", {"none", "selective", "full"})) {
    space.recompute =
        std::array{Recompute::none, Recompute::selective({.core_attn = true}), Recompute::full}.at(
            *recompute);
  }
  if (const auto stage = cells.integer("zero_stage", 3, 0)) {
    space.sharding = static_cast<Sharding>(*stage);
  }
  if (const auto exchange =
          cells.choice("cp_kind", {"ring", "all_gather", "all_to_all", "p2p", "allgather", "a2a"})) {
    space.context_exchange = static_cast<ContextExchange>(*exchange % 3);
  }
  return space;
}

/// The table counts the embedding and the head as a layer each.
std::vector<int64_t> read_stage_layers(const RunCells& cells) {
  std::vector<int64_t> layers;
  for (const std::string& piece : split(cells.text("stage_layers"), '|')) {
    const int64_t count = to_integer(trimmed(piece)).value_or(0);
    if (count < 1 || count > most_layers) {
      throw InputError("{}: stage_layers is '{:.40}'; give each stage's count, as in 12|14", cells.place(),
                       cells.text("stage_layers"));
    }
    layers.push_back(count);
  }
  if (!layers.empty()) {
    --layers.front();
    --layers.back();
  }
  return layers;
}

JobRequest read_job(const RunCells& cells) {
  JobRequest job{.sequence = cells.required("seq"),
                 .global_batch = cells.required("global_batch", largest_batch),
                 .fused_attention = cells.flag("flash"),
                 .devices = cells.required("gpus", most_devices),
                 .devices_per_node = cells.integer("gpus_per_node", most_devices),
                 .layouts = read_layout(cells)};
  const bool names_engine = lower_case(cells.text("framework") + " ").find("+ te ") != std::string::npos;
  job.loss =
      static_cast<LossKernel>(cells.choice("loss", {"unfused", "native", "te"})
                                  .value_or(static_cast<size_t>(names_engine ? LossKernel::transformer_engine
                                                                             : LossKernel::unfused)));
  job.has_given_loss = job.keeps_default_switches = true;
  const std::vector<std::string> types{"bf16", "fp16", "fp32", "tf32", "fp8", "nvfp4"};
  if (const auto type = cells.choice("dtype", types); type && types[*type] == "nvfp4") {
    job.precision = DataType::fp8;
    job.fp8_recipe = Fp8Recipe::nvfp4;
  } else if (type) {
    job.precision = parse_data_type(types[*type]);
  }
  if (!cells.text("layers").empty() || cells.text("model").empty()) {
    job.model = completed_by_name(read_model(cells));
  }
  return job;
}

/// Reads the settings and the model's name, which may be sound and yet not modelled. Returns the refusal if
/// so.
std::string complete_job(const RunCells& cells, JobRequest& job) {
  const bool is_hybrid = lower_case(cells.text("kind")) == "hybrid";
  std::string refusal;
  try {
    read_run_settings(cells, job);
  } catch (const InputError& error) {
    refusal = error.what();
  }
  try {
    if (!job.model) {
      job.model = load_model(cells.text("model"));
    }
  } catch (const InputError& error) {
    refusal = fmt::format("it gives no layers, so its model is looked up: {}", error.what());
  }
  if (is_hybrid && (!job.model || job.model->other_mixers.empty())) {
    return "its model is a hybrid, which the columns cannot describe; give a built-in name, and no layers";
  }
  return refusal;
}

TrainingRun read_run(const RunCells& cells, size_t number) {
  const std::vector<std::string> statuses{"ok", "oom", "failed"};
  TrainingRun run{.id = cells.has("id") ? cells.text("id") : std::to_string(number),
                  .place = cells.place(),
                  .source = cells.text("source"),
                  .sweep = cells.text("sweep"),
                  .grade = cells.text("grade"),
                  .framework = cells.text("framework"),
                  .gpu = cells.has("gpu") ? std::optional(cells.text("gpu")) : std::nullopt,
                  .job = read_job(cells),
                  .has_sizes_only = cells.has("layers"),
                  .dp = cells.integer("dp", most_devices),
                  .stage_layers = read_stage_layers(cells),
                  .observed = {.step_seconds = cells.positive("step_seconds"),
                               .memory_kind = lower_case(cells.text("memory_kind")),
                               .status = statuses[cells.choice("status", statuses).value_or(0)]}};
  run.refusal = complete_job(cells, run.job);
  run.link_domain_devices = cells.integer("nvlink_domain", most_devices);
  if (const auto gigabits = cells.positive("node_gbps")) {
    run.node_network_bytes_per_second = *gigabits * 1e9 / 8;
  }
  if (const auto peak = cells.positive("peak_memory_gib")) {
    run.observed.peak_bytes = std::llround(std::min<double>(*peak, RunCells::largest_size) * gibibyte);
  }
  for (const std::string& stage : split(cells.text("placement"), '|')) {
    run.placement.push_back(split(stage, '+'));
  }
  return run;
}

/// The names that training frameworks use for our columns, with or without "_size" at the end.
constexpr auto other_column_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"tp", "tensor_parallel"},
    {"tp", "tensor_model_parallel"},
    {"pp", "pipeline_parallel"},
    {"pp", "pipeline_model_parallel"},
    {"vpp", "virtual_pipeline_model_parallel"},
    {"cp", "context_parallel"},
    {"ep", "expert_parallel"},
    {"ep", "expert_model_parallel"},
    {"etp", "expert_tensor_parallel"},
    {"micro_batch", "mbs"},
    {"zero_stage", "zero"},
});

/// Whether one letter is added, dropped or changed, or two neighbours are swapped. Short names, and names
/// such as tp_overlap and ep_overlap that differ in their first letter, are often different words.
bool is_typing_slip(std::string_view typed, std::string_view meant) {
  constexpr size_t shortest = 5;
  const auto same = static_cast<size_t>(std::ranges::mismatch(typed, meant).in1 - typed.begin());
  if (meant.size() < shortest || same == 0) {
    return false;
  }
  const auto after = [&](std::string_view name, size_t count) {
    return name.substr(std::min(same + count, name.size()));
  };
  return after(typed, 1) == after(meant, 1) || after(typed, 1) == after(meant, 0) ||
         after(typed, 0) == after(meant, 1) ||
         (after(typed, 2) == after(meant, 2) &&
          std::ranges::is_permutation(typed.substr(same, 2), meant.substr(same, 2)));
}

bool seems_to_mean(std::string_view typed, std::string_view column) {
  constexpr std::string_view suffix = "_size";
  // A model's size is its count of parameters.
  if (typed.ends_with(suffix) && column != "model") {
    typed.remove_suffix(suffix.size());
  }
  return typed == column || is_typing_slip(typed, column) ||
         std::ranges::count(other_column_names, std::pair(column, typed)) > 0;
}

}  // namespace

std::vector<TrainingRun> read_run_table(std::string_view text, const std::string& file,
                                        std::vector<std::string>& notes) {
  const auto rows = csv_rows(text, file, "global_batch");
  if (!rows || rows->empty()) {
    throw InputError(
        "{} has {}; a table of runs has a row for each, under columns such as model, gpu, gpus, seq, "
        "global_batch, micro_batch, tp and pp",
        file, rows ? "no rows" : "no header with the column global_batch");
  }
  std::vector<TrainingRun> runs;
  std::set<std::string> asked;
  std::set<std::string> filled;
  for (const CsvRow& row : *rows) {
    runs.push_back(read_run(RunCells(row, asked), runs.size() + 1));
    for (const auto& [column, cell] : row.cells) {
      filled.insert(column);
    }
  }
  std::vector<std::string> unused;
  std::ranges::set_difference(filled, asked, std::back_inserter(unused));
  std::vector<std::string> lacking;
  std::ranges::set_difference(asked, filled, std::back_inserter(lacking));
  // A misspelt column's default would otherwise be used in place of the user's figures.
  for (const std::string& typed : unused) {
    for (const std::string& column : lacking) {
      if (seems_to_mean(typed, column)) {
        throw InputError(
            "{} has a column {} and no {}; rename it to {}, or remove it if it means something else", file,
            typed, column, column);
      }
    }
  }
  if (!unused.empty()) {
    notes.push_back(fmt::format("{}: these columns are not used: {}", file, join(unused, ", ")));
  }
  return runs;
}

}  // namespace plumbline::inline formats
