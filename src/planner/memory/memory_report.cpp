#include <fmt/ranges.h>

#include <array>
#include <nlohmann/json.hpp>

#include "core/json/json.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "frameworks/framework.hpp"
#include "planner/labelled.hpp"
#include "planner/memory/memory.hpp"
#include "planner/plan/model_notes.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline planner {
namespace {

/// Such as "E 3+4 m L", in the letters of a layout string.
std::string contents_of(const MemoryResult& result, size_t index) {
  const Stage& stage = result.ranks[index].stage;
  return (index == 0 ? "E " : "") + fmt::format("{}", fmt::join(stage.chunk_layers, "+")) +
         (stage.mtp_layers > 0 ? " " + std::string(stage.mtp_layers, 'm') : "") +
         (static_cast<int64_t>(index) == result.layout.pipeline().head_stage() ? " L" : "");
}

Table rank_table(const MemoryResult& result) {
  Table table{.columns = {{"pp_rank", "rank"},
                          {"layers"},
                          {"", "layers"},
                          {"mtp_layers"},
                          {"", "parameters", Unit::count},
                          {"dense_parameters"},
                          {"expert_parameters"},
                          {"weight_bytes", "weights", Unit::bytes},
                          {"gradient_bytes", "gradients", Unit::bytes},
                          {"optimizer_bytes", "optimizer", Unit::bytes},
                          {"state_bytes"},
                          {"activation_bytes", "activations", Unit::bytes},
                          {"workspace_bytes"},
                          {"checkpoints"},
                          {"buffer_bytes"},
                          {"peak_bytes"},
                          {"overhead_bytes", "overhead", Unit::bytes},
                          {"total_bytes", "total", Unit::bytes},
                          {"margin_bytes"},
                          {"headroom_bytes", "headroom", Unit::bytes},
                          {"host_bytes"}}};
  for (const auto& [stage, parameters, need, breakdown] : result.ranks) {
    const StageMemory& memory = need.memory;
    table.rows.push_back({std::ssize(table.rows),
                          stage.layers(),
                          contents_of(result, table.rows.size()),
                          stage.mtp_layers,
                          parameters.all() + parameters.frozen,
                          parameters.dense,
                          parameters.expert,
                          memory.weight_bytes,
                          memory.gradient_bytes,
                          memory.optimizer_bytes,
                          memory.state_bytes(),
                          need.activation_bytes(),
                          memory.workspace_bytes,
                          breakdown.checkpoints,
                          memory.buffer_bytes,
                          memory.peak_bytes(),
                          need.overhead_bytes,
                          need.total_bytes(),
                          need.slack_bytes,
                          result.fits ? Cell(*result.device_memory_bytes - need.needed_bytes()) : Cell(),
                          memory.host_bytes});
  }
  return table;
}

Table module_table(const RankMemory& rank, int64_t index) {
  Table table{.columns = {{"pp_rank"},
                          {"module", "module"},
                          {"parameters", "parameters", Unit::count},
                          {"weight_bytes", "weights", Unit::bytes},
                          {"gradient_bytes", "gradients", Unit::bytes},
                          {"optimizer_bytes", "optimizer", Unit::bytes},
                          {"activation_bytes", "activations", Unit::bytes}}};
  const auto add = [&](std::string_view name, const ModuleMemory& part) {
    if (part.parameters > 0 || part.activation_bytes > 0) {
      table.rows.push_back({index, std::string(name), part.parameters, part.weight_bytes, part.gradient_bytes,
                            part.optimizer_bytes, part.activation_bytes});
    }
  };
  for (size_t module = 0; module < module_count; ++module) {
    add(to_string(static_cast<Module>(module)), rank.breakdown.modules.at(module));
  }
  add("checkpoints", {.activation_bytes = rank.breakdown.checkpoint_bytes});
  add("workspace", {.activation_bytes = rank.need.memory.workspace_bytes});
  return table;
}

std::string layout_text(const MemoryResult& result) {
  const UniformLayout& layout = result.layout;
  const Stage& stage = result.ranks.front().stage;
  std::vector<std::string> parts;
  const auto add_if = [&](bool applies, const std::string& part) {
    if (applies) {
      parts.push_back(part);
    }
  };
  add_if(true,
         fmt::format("TP {}{}", layout.tp, stage.sequence_parallel ? " with sequence parallelism" : ""));
  add_if(layout.cp > 1, fmt::format("CP {} ({})", layout.cp, to_string(layout.context_exchange)));
  add_if(true, fmt::format("PP {}", layout.pp));
  add_if(layout.vpp > 1, fmt::format("VPP {}", layout.vpp));
  add_if(!layout.has_default_schedule(), "schedule " + layout.schedule_name());
  add_if(true, fmt::format("DP {}", layout.dp()));
  add_if(layout.replicas > 1, counted(layout.replicas, "replica"));
  add_if(result.job.model.has_experts(),
         fmt::format("EP {}, ETP {}, expert DP {}", stage.ep, stage.etp, stage.expert_copies()));
  const Tuning& tuning = layout.tuning;
  add_if(tuning.dispatcher != Dispatcher::all_to_all,
         fmt::format("{} dispatcher", to_string(tuning.dispatcher)));
  add_if(layout.overlaps.expert_exchange, "overlapped exchange of tokens");
  add_if(tuning.graphs.any(), "CUDA graphs of " + join(names_of(tuning.graphs), "+"));
  add_if(tuning.offloaded_modules.any(), "offload of " + join(names_of(tuning.offloaded_modules), "+"));
  add_if(tuning.offloaded_layers > 0, "offload of " + counted(tuning.offloaded_layers, "layer"));
  constexpr std::array sharding{"no distributed optimizer", "distributed optimizer", "ZeRO-2", "ZeRO-3"};
  constexpr std::array zero_stages{"no sharding", "ZeRO-1", "ZeRO-2", "ZeRO-3"};
  return fmt::format("{}: {}; {}; {}", counted(layout.devices, result.reserve.is_gpu ? "GPU" : "device"),
                     join(parts, ", "),
                     (result.job.library->engine != nullptr ? zero_stages : sharding)
                         .at(static_cast<size_t>(layout.sharding)),
                     recompute_text(layout.recompute));
}

/// Each setting that is not the default, after a comma.
std::string job_settings_text(const Job& job) {
  std::string text =
      job.routing_imbalance > 1 ? fmt::format(", routing imbalance {}", job.routing_imbalance) : "";
  if (job.capacity.factor > 0) {
    text += fmt::format(", capacity factor {}{}", job.capacity.factor,
                        job.capacity.is_padded ? " with padding" : "");
  }
  for (const std::string& phrase : training_phrases(job)) {
    text += ", " + phrase;
  }
  if (job.optimizer_offload > 0) {
    text += fmt::format(", {:.3g}% of the optimizer on the host", 100 * job.optimizer_offload);
  }
  return text;
}

std::string heading_text(const MemoryResult& result) {
  const Job& job = result.job;
  const bool has_engine = job.library->engine != nullptr;
  std::string text = labelled(
      "Model", fmt::format("{}{}, {} parameters{}", summary(job.model),
                           job.mtp_layers > 0 ? " and " + counted(job.mtp_layers, "MTP layer") : "",
                           format_count(result.parameters),
                           job.is_fine_tuning()
                               ? fmt::format(", {} trained", format_count(trainable_parameter_count(job)))
                               : ""));
  text += labelled(
      "Job", fmt::format("sequence {}, micro-batch {}, global batch {}, {}{}, {} attention{}{}", job.sequence,
                         result.layout.micro_batch, job.global_batch, dtype_name(job),
                         has_engine ? "" : fmt::format(" with {} gradients", to_string(job.gradient_type())),
                         job.fused_attention ? "fused" : "unfused", job_settings_text(job),
                         has_engine ? ", under " + result.framework : ""));
  text += labelled("Layout", layout_text(result));
  for (const std::string& note : result.notes) {
    text += labelled("Note", note);
  }
  return text;
}

std::string detail_text(const MemoryResult& result) {
  std::string text;
  for (int64_t index = 0; index < std::ssize(result.ranks); ++index) {
    const RankMemory& rank = result.ranks[index];
    const int64_t checkpoints = rank.breakdown.checkpoints;
    text +=
        fmt::format("Rank {} at its peak; micro-batches in flight: {}{}\n{}\n", index,
                    fmt::join(rank.breakdown.in_flight, "+"),
                    checkpoints > 0 ? fmt::format("; {} for each", counted(checkpoints, "checkpoint")) : "",
                    to_text(module_table(rank, index)));
  }
  return text;
}

std::string change_text(const Remedy& remedy) {
  const std::string added = join(transformed(remedy.options, shell_quoted), " ");
  return remedy.dropped.empty()
             ? added
             : fmt::format("{}without {}", added.empty() ? "" : added + ", ", join(remedy.dropped, " and "));
}

std::string remedy_text(const MemoryResult& result) {
  std::string text = result.has_remedy() ? "\nAny one of these makes it fit; the cheapest come first.\n"
                                         : "\nNo single change makes it fit.";
  if (!result.has_remedy()) {
    text += result.remedies.empty() ? "\n" : " This comes nearest:\n";
  }
  for (const Remedy& remedy : result.remedies) {
    text += fmt::format("  {}\n      needs {}; cost: {}\n", change_text(remedy),
                        format_bytes(remedy.needed_bytes), remedy.cost);
  }
  return text;
}

std::string verdict_text(const MemoryResult& result) {
  const size_t fullest = result.fullest_rank();
  const RankNeed& need = result.ranks[fullest].need;
  std::string text = labelled(
      "Overhead", result.reserve.overhead_bytes
                      ? "as given, for all that a device holds beside state and activations."
                      : fmt::format("the kernels' buffers, plus {} for {}; set yours with --overhead.",
                                    format_bytes(context_bytes(result.reserve.is_gpu, need.memory.is_alone)),
                                    !result.reserve.is_gpu ? "the process"
                                    : need.memory.is_alone ? "the CUDA context and the libraries"
                                                           : "the CUDA context, NCCL and the libraries"));
  if (need.memory.host_bytes > 0) {
    text += labelled("Host", fmt::format("{} of host memory for each GPU's offloaded state.",
                                         format_bytes(need.memory.host_bytes)));
  }
  const std::string needs =
      fmt::format("rank {} needs {} with {} for the allocator's slack (5% of its tensors)", fullest,
                  format_bytes(need.needed_bytes()), format_bytes(need.slack_bytes));
  if (!result.fits) {
    return text + labelled("Fullest", needs + (result.device_memory_bytes
                                                   ? fmt::format(". Whether a run of {} fits is not known.",
                                                                 result.framework)
                                                   : ". --gpu or --gpu-memory says whether that fits."));
  }
  text += labelled(
      "Fits",
      fmt::format("{}: {}, and {} has {}{}.", *result.fits ? "yes" : "no", needs,
                  result.device.empty() ? "a GPU" : result.device, format_bytes(*result.device_memory_bytes),
                  result.kept_free_bytes > 0
                      ? fmt::format(", of which --margin keeps {} free", format_bytes(result.kept_free_bytes))
                      : ""));
  if (const auto imbalance = result.survived_imbalance) {
    const bool is_worst = *imbalance >= most_routing_imbalance(result.job.model.experts, result.layout.ep);
    text += labelled("Routing",
                     fmt::format("it fits while no rank receives over {:g} times the mean of tokens{}.",
                                 *imbalance, is_worst ? ", which none can" : ""));
  }
  const bool is_modelled = find_framework(result.framework).value_or(general_framework()).is_memory_modelled;
  return *result.fits || !is_modelled ? text : text + remedy_text(result);
}

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json ranks_json(const MemoryResult& result) {
  Json ranks = json_rows({rank_table(result)});
  for (int64_t index = 0; index < std::ssize(result.ranks); ++index) {
    const RankMemory& rank = result.ranks[index];
    ranks[index]["layers_per_chunk"] = rank.stage.chunk_layers;
    ranks[index]["has_head"] = index == result.layout.pipeline().head_stage();
    ranks[index]["in_flight_per_chunk"] = rank.breakdown.in_flight;
    if (result.detail) {
      ranks[index]["modules"] = json_rows({module_table(rank, index)});
    }
  }
  return ranks;
}

}  // namespace

Json to_document(const MemoryResult& result) {
  const UniformLayout& layout = result.layout;
  Json remedies = Json::array();
  for (const Remedy& remedy : result.remedies) {
    remedies.push_back({{"options", remedy.options},
                        {"without", remedy.dropped},
                        {"cost", remedy.cost},
                        {"needed_bytes", remedy.needed_bytes},
                        {"fits", result.has_remedy()}});
  }
  Json document{{"model", result.job.model.name},
                {"parameters", result.parameters},
                {"seq_length", result.job.sequence},
                {"global_batch_size", result.job.global_batch},
                {"micro_batch_size", layout.micro_batch},
                {"micro_batches", result.micro_batches},
                {"data_type", dtype_name(result.job)},
                {"gpus", layout.devices},
                {"tp", layout.tp},
                {"pp", layout.pp},
                {"dp", layout.dp()},
                {"cp", layout.cp},
                {"ep", layout.ep},
                {"etp", layout.expert_tp()},
                {"vpp", layout.vpp},
                {"schedule", layout.schedule_name()},
                {"zero_stage", static_cast<int>(layout.sharding)},
                {"dp_replicate", layout.replicas},
                {"framework", result.framework},
                {"recompute", to_string(layout.recompute)},
                {"dispatcher", to_string(layout.tuning.dispatcher)},
                {"cuda_graph_scopes", names_of(layout.tuning.graphs)},
                {"offload_modules", names_of(layout.tuning.offloaded_modules)},
                {"offloaded_layers", layout.tuning.offloaded_layers},
                {"notes", result.notes},
                {"ranks", ranks_json(result)},
                {"needed_bytes", result.ranks[result.fullest_rank()].need.needed_bytes()},
                {"device_memory_bytes", or_null(result.device_memory_bytes)},
                {"kept_free_bytes", result.kept_free_bytes},
                {"fits", or_null(result.fits)},
                {"survived_routing_imbalance", or_null(result.survived_imbalance)},
                {"remedies", remedies}};
  document.update(model_notes_json(result.job.model));
  document.update(training_json(result.job));
  return document;
}

Report to_report(const MemoryResult& result) {
  std::vector<Table> tables{rank_table(result)};
  for (int64_t index = 0; result.detail && index < std::ssize(result.ranks); ++index) {
    tables.push_back(module_table(result.ranks[index], index));
  }
  return {heading_text(result) + "\n" + to_text(tables.front()) + "\n" +
              (result.detail ? detail_text(result) : "") + verdict_text(result),
          json_text(to_document(result)), to_csv(tables)};
}

}  // namespace plumbline::inline planner
