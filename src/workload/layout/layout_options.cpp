// The part of job_options() that gives a layout.

#include <algorithm>
#include <span>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline workload {
namespace {

/// CP is limited because a block lists every step of the ring.
constexpr int64_t widest_context_group = 1024;
constexpr int64_t deepest_pipeline = 1024;

std::vector<std::string> module_names() {
  return transformed(recompute_module_names(), [](const auto& module) { return std::string(module.name); });
}

std::optional<Recompute> read_recompute(const Arguments& arguments) {
  const std::string granularity = arguments.choice("recompute-granularity", {"none", "selective", "full"})
                                      .value_or(arguments.has("recompute-activations") ? "selective" : "");
  Recompute recompute{.layers = arguments.integer("recompute-num-layers", 1, most_layers).value_or(0)};
  if (const auto method = arguments.choice("recompute-method", {"uniform", "block", "every"})) {
    recompute.method = method == "uniform" ? RecomputeMethod::uniform
                       : method == "block" ? RecomputeMethod::block
                                           : RecomputeMethod::every;
  }
  if (recompute.method == RecomputeMethod::every && recompute.layers <= 1) {
    if (recompute.layers == 0) {
      throw InputError("--recompute-method every needs its interval; add --recompute-num-layers 2")
          .about({"recompute-method", "recompute-num-layers"});
    }
    recompute.method = RecomputeMethod::uniform;
  }
  std::vector<std::string> modules = arguments.choices("recompute-modules", module_names());
  if (granularity == "full") {
    recompute.granularity = RecomputeGranularity::full;
    return recompute;
  }
  if (granularity != "selective") {
    if (recompute != Recompute::none || !modules.empty()) {
      throw InputError(
          "--recompute-{} has no effect without --recompute-granularity {}; add that, or leave it out",
          modules.empty() ? (recompute.layers > 0 ? "num-layers" : "method") : "modules",
          modules.empty() ? "full" : "selective")
          .about({"recompute-granularity"});
    }
    return granularity.empty() ? std::nullopt : std::optional(recompute);
  }
  recompute.granularity = RecomputeGranularity::selective;
  if (modules.empty()) {
    modules.emplace_back("core_attn");
  }
  for (const auto& [name, chosen] : recompute_module_names()) {
    recompute.modules.*chosen = contains(modules, name);
  }
  return recompute;
}

std::optional<Sharding> read_sharding(const Arguments& arguments) {
  const std::vector<std::string> strategies{"no_shard", "optim", "optim_grads", "optim_grads_params"};
  std::optional<int64_t> stage = arguments.integer("zero-stage", 0, 3);
  if (const auto strategy = arguments.choice("data-parallel-sharding-strategy", strategies)) {
    const int64_t named = std::find(strategies.begin(), strategies.end(), *strategy) - strategies.begin();
    if (stage.value_or(named) != named) {
      throw InputError("--zero-stage and --data-parallel-sharding-strategy contradict each other; keep one")
          .about({"zero-stage", "data-parallel-sharding-strategy"});
    }
    stage = named;
  }
  if (!stage && arguments.has("fsdp")) {
    stage = 3;
  }
  const std::optional<bool> distributed = arguments.toggle("distributed-optimizer");
  if (stage && distributed && *distributed != (*stage > 0)) {
    throw InputError("ZeRO stage {} contradicts --{}distributed-optimizer; keep one", *stage,
                     *distributed ? "" : "no-")
        .about({"zero-stage", "no-distributed-optimizer"});
  }
  if (!stage && !distributed) {
    return std::nullopt;
  }
  return static_cast<Sharding>(stage.value_or(distributed == true ? 1 : 0));
}

void read_split(const Arguments& arguments, LayoutSpace& space) {
  space.vpp = arguments.integer("vpp", 1, deepest_pipeline);
  space.layers_per_chunk = arguments.integer("num-layers-per-virtual-pipeline-stage", 1, most_layers);
  LayerSplit& split = space.split;
  split = {arguments.integer("decoder-first-pipeline-num-layers", 1, most_layers),
           arguments.integer("decoder-last-pipeline-num-layers", 1, most_layers),
           arguments.has("account-for-embedding-in-pipeline-split"),
           arguments.has("account-for-loss-in-pipeline-split")};
  if (const auto text = arguments.text("pipeline-model-parallel-layout")) {
    split.pattern = parse_pipeline_pattern(*text);
    const bool is_interleaved = space.pp && std::ssize(split.pattern->layers) > *space.pp;
    if (space.layers_per_chunk || (space.vpp && (*space.vpp > 1 || is_interleaved))) {
      throw InputError("a pipeline layout gives VPP itself, as its stages over PP; leave out --{}",
                       space.vpp ? "vpp" : "num-layers-per-virtual-pipeline-stage")
          .about({"pipeline-model-parallel-layout", "vpp", "num-layers-per-virtual-pipeline-stage"});
    }
  }
  if (space.layers_per_chunk && (space.vpp || split.first_stage_layers || split.last_stage_layers)) {
    throw InputError(
        "--num-layers-per-virtual-pipeline-stage excludes --vpp and first- or last-stage counts; use --vpp "
        "in its place")
        .about({"num-layers-per-virtual-pipeline-stage", "vpp", "decoder-first-pipeline-num-layers",
                "decoder-last-pipeline-num-layers"});
  }
}

template <typename Set>
std::vector<std::string> switch_names(std::span<const NamedSwitch<Set>> switches) {
  return transformed(switches, [](const NamedSwitch<Set>& each) { return std::string(each.name); });
}

/// Reads a list of the switches' names, or the one word "none".
template <typename Set>
std::optional<Set> read_switch_list(const Arguments& arguments, const char* option,
                                    std::span<const NamedSwitch<Set>> switches) {
  std::vector<std::string> allowed = switch_names(switches);
  allowed.emplace_back("none");
  const std::vector<std::string> chosen = arguments.choices(option, allowed);
  if (chosen.empty()) {
    return std::nullopt;
  }
  if (chosen.size() > 1 && contains(chosen, "none")) {
    throw InputError("--{} has both none and other names; keep one or the other", option).about({option});
  }
  Set set;
  for (const auto& [name, is_on] : switches) {
    set.*is_on = contains(chosen, name);
  }
  return set;
}

std::optional<Dispatcher> read_dispatcher(const Arguments& arguments) {
  std::optional<std::string> name = arguments.choice("dispatcher", {"alltoall", "deepep", "hybridep"});
  const auto type = arguments.choice("moe-token-dispatcher-type", {"alltoall", "flex"});
  const auto backend = arguments.choice("moe-flex-dispatcher-backend", {"deepep", "hybridep"});
  if (name && (type || backend)) {
    throw InputError("--dispatcher and --{} both choose the dispatcher; keep one",
                     type ? "moe-token-dispatcher-type" : "moe-flex-dispatcher-backend")
        .about({"dispatcher"});
  }
  if (type || backend) {
    // As in Megatron-LM, the back end has no effect on the all-to-all dispatcher.
    name = type == "alltoall" ? *type : backend.value_or("deepep");
  }
  if (!name) {
    return std::nullopt;
  }
  return *name == "alltoall" ? Dispatcher::all_to_all
         : *name == "deepep" ? Dispatcher::deepep
                             : Dispatcher::hybridep;
}

void read_tuning_options(const Arguments& arguments, LayoutSpace& space) {
  space.overlap_expert_exchange = arguments.toggle("overlap-moe-expert-parallel-comm");
  space.delay_weight_gradients = arguments.toggle("delay-wgrad-compute");
  space.overlap_shared_expert = arguments.toggle("moe-shared-expert-overlap");
  space.dispatcher = read_dispatcher(arguments);
  space.graphs = read_switch_list(arguments, "cuda-graph-scope", graph_scope_names());
  space.offloaded_modules =
      read_switch_list(arguments, "offload-modules", offload_module_names()).value_or(OffloadModules());
  space.offloaded_layers = arguments.integer("cpu-offloading-num-layers", 0, most_layers).value_or(0);
}

std::vector<Option> degree_options() {
  using enum OptionKind;
  return {
      {"micro-batch-size", value, "N", "Samples in one micro-batch"},
      {"tp", value, "N", "Tensor-parallel size", {"tensor-model-parallel-size"}},
      {"pp", value, "N", "Pipeline-parallel size", {"pipeline-model-parallel-size"}},
      {"cp", value, "N", "Context-parallel size", {"context-parallel-size"}},
      {"ep", value, "N", "Expert-parallel size", {"expert-model-parallel-size"}},
      {"etp",
       value,
       "N",
       "Tensor-parallel size of the experts (default: TP)",
       {"expert-tensor-parallel-size"}},
      {"vpp",
       value,
       "N",
       "Virtual pipeline stages (interleaved chunks) on each pipeline rank",
       {"num-virtual-stages-per-pipeline-rank"}},
      {"schedule", value, "NAME",
       "The pipeline schedule: " + join(names_of(schedules()), ", ") +
           " (default: 1f1b, or interleaved with VPP; the search tries all that the framework has)"},
      {"num-layers-per-virtual-pipeline-stage", value, "N",
       "Set VPP by the number of layers in each virtual stage"},
      {"microbatch-group-size-per-virtual-pipeline-stage", value, "N",
       "Micro-batches that run on one virtual stage before the next has its turn (default: PP)"},
      {"decoder-first-pipeline-num-layers",
       value,
       "N",
       "Layers on the first pipeline rank",
       {"first-stage-layers"}},
      {"decoder-last-pipeline-num-layers",
       value,
       "N",
       "Layers on the last pipeline rank",
       {"last-stage-layers"}},
      {"account-for-embedding-in-pipeline-split", flag, "",
       "Count the embedding as one layer when splitting the pipeline"},
      {"account-for-loss-in-pipeline-split", flag, "",
       "Count the loss as one layer when splitting the pipeline"},
      {"pipeline-model-parallel-layout",
       value,
       "TEXT",
       "Megatron-LM's layout string, which lists each virtual stage's layers, such as 'Et|(tt|)*30L'",
       {"layout"}},
      {"cp-comm-type", value, "p2p|all_gather|a2a",
       "How CP ranks exchange keys and values (default: p2p, a ring; all_gather with a sliding window, and "
       "a2a with attention sinks)"},
  };
}

std::vector<Option> switch_options() {
  using enum OptionKind;
  return {
      {"recompute-granularity", value, "none|selective|full",
       "Which activations the backward pass recomputes"},
      {"recompute-method", value, "uniform|block|every",
       "Full recompute's method: uniform checkpoints groups of layers, block recomputes only the first "
       "layers of each chunk, and every recomputes every N-th layer"},
      {"recompute-num-layers", value, "N",
       "Layers in each group (uniform), recomputed layers in each chunk (block), or the interval (every)"},
      {"recompute-modules", list, "NAME",
       "Modules that selective recompute reruns: " + join(module_names(), ", ") + " (default: core_attn)"},
      {"recompute-activations", flag, "", "The same as --recompute-granularity selective"},
      {"sequence-parallel", flag, "", "Split norms and dropout by token (default with TP)"},
      {"no-sequence-parallel", flag, "", "Do not use sequence parallelism"},
      {"distributed-optimizer",
       flag,
       "",
       "Shard the optimizer state across data-parallel ranks (default)",
       {"use-distributed-optimizer"}},
      {"no-distributed-optimizer", flag, "", "Keep the whole optimizer state on every data-parallel rank"},
      {"zero-stage",
       value,
       "0|1|2|3",
       "ZeRO stage: 1 shards the optimizer state, 2 also the gradients, and 3 also the weights",
       {"zero"}},
      {"fsdp",
       flag,
       "",
       "Use ZeRO stage 3, unless another stage is given",
       {"use-megatron-fsdp", "use-torch-fsdp2"}},
      {"dp-replicate", value, "N", "HSDP: the whole copies of the model, each sharded over its own GPUs"},
      {"data-parallel-sharding-strategy", value, "NAME",
       "ZeRO stage 0 to 3 by its Megatron-FSDP name: no_shard, optim, optim_grads or optim_grads_params"},
      {"tp-comm-overlap", flag, "", "Overlap TP's all-gathers and reduce-scatters with the GEMMs"},
      {"no-tp-comm-overlap", flag, "", "Do not overlap TP's all-gathers and reduce-scatters (default)"},
      {"overlap-grad-reduce", flag, "",
       "Overlap gradient reduction with the last backward pass (default in Megatron-LM's plans)"},
      {"no-overlap-grad-reduce", flag, "", "Do not overlap gradient reduction or the weight all-gather"},
      {"overlap-param-gather", flag, "",
       "Overlap the weight all-gather with the first forward pass (default in Megatron-LM's plans)"},
      {"no-overlap-param-gather", flag, "", "Do not overlap the weight all-gather"},
      {"no-overlap-p2p-communication", flag, "", "Make an interleaved pipeline wait for its transfers"},
  };
}

std::vector<Option> tuning_options() {
  using enum OptionKind;
  return {
      {"dispatcher", value, "alltoall|deepep|hybridep", "How tokens reach the ranks of their experts"},
      {"moe-token-dispatcher-type", value, "alltoall|flex",
       "The dispatcher by Megatron-LM's name; flex is DeepEP or HybridEP"},
      {"moe-flex-dispatcher-backend", value, "deepep|hybridep",
       "The flex dispatcher's library (default: deepep)"},
      {"overlap-moe-expert-parallel-comm", flag, "",
       "Overlap the exchange of tokens with another micro-batch's computation"},
      {"no-overlap-moe-expert-parallel-comm", flag, "", "Do not overlap the exchange of tokens"},
      {"delay-wgrad-compute", flag, "", "Delay weight gradients, so that they overlap that exchange too"},
      {"no-delay-wgrad-compute", flag, "", "Do not delay weight gradients"},
      {"moe-shared-expert-overlap", flag, "", "Overlap the shared expert with the exchange of tokens"},
      {"no-moe-shared-expert-overlap", flag, "", "Do not overlap the shared expert"},
      {"cuda-graph-scope",
       list,
       "SCOPE",
       "What is replayed from CUDA graphs: " + join(switch_names(graph_scope_names()), ", ") + ", or none",
       {"cuda-graph-modules"}},
      {"offload-modules", list, "NAME",
       "Modules whose saved inputs wait in host memory: " + join(switch_names(offload_module_names()), ", ") +
           ", or none"},
      {"cpu-offloading-num-layers", value, "N", "Layers whose saved activations all wait in host memory"},
  };
}

}  // namespace

std::vector<Option> layout_options() {
  std::vector<Option> options = degree_options();
  append_range(options, switch_options());
  append_range(options, tuning_options());
  return options;
}

LayoutSpace read_layout_space(const Arguments& arguments) {
  LayoutSpace space{.tp = arguments.integer("tp", 1, most_devices),
                    .pp = arguments.integer("pp", 1, deepest_pipeline),
                    .micro_batch = arguments.integer("micro-batch-size", 1, largest_batch),
                    .recompute = read_recompute(arguments),
                    .sequence_parallel = arguments.toggle("sequence-parallel"),
                    .sharding = read_sharding(arguments),
                    .cp = arguments.integer("cp", 1, widest_context_group),
                    .ep = arguments.integer("ep", 1, most_devices),
                    .etp = arguments.integer("etp", 1, most_devices),
                    .interleave_group = arguments.integer("microbatch-group-size-per-virtual-pipeline-stage",
                                                          1, largest_batch),
                    .overlap_tensor_parallel = arguments.toggle("tp-comm-overlap"),
                    .overlap_gradient_reduction = arguments.toggle("overlap-grad-reduce"),
                    .overlap_weight_gather = arguments.toggle("overlap-param-gather"),
                    .overlap_pipeline = arguments.toggle("overlap-p2p-communication"),
                    .schedule = arguments.choice("schedule", names_of(schedules())),
                    .replicas = arguments.integer("dp-replicate", 1, most_devices)};
  read_split(arguments, space);
  read_tuning_options(arguments, space);
  if (const auto name =
          arguments.choice("cp-comm-type", {"p2p", "ring", "all_gather", "allgather", "a2a", "all_to_all"})) {
    space.context_exchange = *name == "p2p" || *name == "ring" ? ContextExchange::ring
                             : name->ends_with("gather")       ? ContextExchange::all_gather
                                                               : ContextExchange::all_to_all;
  }
  return space;
}

}  // namespace plumbline::inline workload
