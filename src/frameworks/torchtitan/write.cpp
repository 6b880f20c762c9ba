// Writes a plan as a recipe for torchtitan 0.4, or as TOML for 0.2.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "frameworks/config/slurm_job.hpp"
#include "frameworks/torchtitan/flavors.hpp"
#include "frameworks/torchtitan/library.hpp"
#include "workload/lora_targets.hpp"

namespace plumbline::inline frameworks {
namespace {

constexpr int64_t usual_steps = 1000;

struct Mesh {
  int64_t replicate = 1;
  int64_t shard = 1;
};

Mesh mesh_of(const UniformLayout& layout) {
  const int64_t replicate = layout.sharding == Sharding::none ? layout.dp() : layout.replicas;
  return {replicate, layout.dp() / replicate};
}

const char* reshard_policy(const UniformLayout& layout) {
  return layout.sharding == Sharding::gradients ? "never" : "default";
}
int64_t micro_batches_of(const Launch& run) {
  return run.job.global_batch / run.layout.dp() / run.layout.micro_batch;
}
const char* stored_type(const Job& job) {
  return job.fp32_weights || job.tensor_type() == DataType::fp32 ? "float32" : "bfloat16";
}
const char* computed_type(const Job& job) {
  return job.tensor_type() == DataType::fp32 ? "float32" : "bfloat16";
}

/// A list of strings in JSON is one in Python and TOML too.
std::string string_list(const std::vector<std::string>& names) {
  return "[" + join(transformed(names, [](const std::string& name) { return Json(name).dump(); }), ", ") +
         "]";
}

std::string module_lists(const Launch& run, const char* head_name, size_t indent) {
  std::string text = "[\n";
  for (const std::vector<std::string>& names : chunk_modules(run.job, run.layout, head_name)) {
    text += fmt::format("{:{}}{},\n", "", indent + 4, string_list(names));
  }
  return fmt::format("{}{:{}}]", text, "", indent);
}

/// Collects a recipe's imports as its code uses them.
class RecipeWriter {
 public:
  explicit RecipeWriter(const Launch& run)
      : run_(run), job_(run.job), layout_(run.layout), flavor_(*flavor_of(job_.model)) {}

  std::string text(int64_t steps) {
    const std::string body = parallelism() + model() + transformation() + trainer(steps) + ending();
    std::string imports;
    for (const auto& [module, names] : imports_) {
      imports +=
          fmt::format("from torchtitan.{} import {}\n", module, join({names.begin(), names.end()}, ", "));
    }
    return fmt::format(
        "\"\"\"A recipe for torchtitan 0.4.\"\"\"\n\nimport os\n\n{}\n\ndef plan() -> Trainer.Config:\n{}",
        imports, body);
  }

 private:
  std::string use(const std::string& module, const std::string& name) {
    imports_[module].insert(name.substr(0, name.find('.')));
    return name;
  }

  bool gathers_keys() const {
    return layout_.cp > 1 && layout_.context_exchange == ContextExchange::all_gather;
  }
  int64_t tokens() const { return layout_.micro_batch * job_.sequence; }

  std::string parallelism() {
    const Mesh mesh = mesh_of(layout_);
    std::vector<std::string> keys{fmt::format("data_parallel_replicate_degree={}", mesh.replicate),
                                  fmt::format("data_parallel_shard_degree={}", mesh.shard),
                                  fmt::format("fsdp_reshard_after_forward=\"{}\"", reshard_policy(layout_))};
    for (const auto& [name, degree] : {std::pair("tensor", layout_.tp),
                                       {"context", layout_.cp},
                                       {"expert", layout_.ep},
                                       {"pipeline", layout_.pp}}) {
      if (degree > 1) {
        keys.push_back(fmt::format("{}_parallel_degree={}", name, degree));
      }
    }
    if (layout_.tp > 1 && !layout_.sequence_parallel) {
      keys.emplace_back("enable_sequence_parallel=False");
    }
    if (job_.defers_reduction) {
      keys.emplace_back("fsdp_defer_gradient_reduction=True");
    }
    if (gathers_keys()) {
      keys.push_back(fmt::format("context_parallel_load_balancer={}()",
                                 use("distributed.context_parallel", "HeadTailCPLoadBalancer.Config")));
    }
    if (layout_.pp > 1) {
      keys.push_back(fmt::format("pipeline_parallel_schedule=\"{}\"", titan_schedule(layout_)));
      keys.push_back(fmt::format("num_pp_microbatches={}", micro_batches_of(run_)));
      keys.push_back("pipeline_parallel_module_fqns_per_model_part=" + module_lists(run_, "lm_head", 8));
    }
    return fmt::format("    parallelism = {}(\n        {},\n    )\n",
                       use("config.parallelism", "ParallelismConfig"), join(keys, ",\n        "));
  }

  std::string model() {
    std::string options = gathers_keys() || job_.model.attention_sinks ? ", attn_backend=\"flex\"" : "";
    if (job_.precision == DataType::fp8) {
      const std::string format = job_.fp8_recipe == Fp8Recipe::nvfp4 ? "NVFP4" : "MXFP8";
      // The head and the routers stay in bf16.
      options += fmt::format(R"(, converters=[{}(fqns=["attention", "w13", "w2"]))",
                             use("config.transform", format + "LinearConverter.Config"));
      options +=
          job_.model.has_experts()
              ? fmt::format(", {}()]", use("config.transform", format + "GroupedLinearConverter.Config"))
              : "]";
    }
    return fmt::format(
        "    model = {}(\"{}\", seq_len={}, parallelism=parallelism{})\n{}{}",
        use("models." + flavor_.family, "build_model_config"), flavor_.name, job_.sequence, options,
        job_.kernels == LayerKernels::compiled ? "" : "    model.local_compile_regions = []\n",
        job_.document_length > 0 ? fmt::format("    document_length = {}\n", job_.document_length) : "");
  }

  std::string remat() {
    constexpr const char* module = "distributed.activation_remat";
    switch (layout_.recompute.granularity) {
      case RecomputeGranularity::full: return use(module, "FullActivationRematConfig") + "()";
      case RecomputeGranularity::selective:
        return use(module, "ActivationRematConfig") +
               R"((save_regions=["*"], recompute_regions=["feed_forward.*"]))";
      case RecomputeGranularity::none: break;
    }
    return "None";
  }

  std::string loss() {
    const std::string plain = fmt::format(
        "{}(global_vocab_size={})", use("components.loss", "CrossEntropyLoss.Config"), job_.model.vocabulary);
    return job_.loss != LossKernel::chunked
               ? plain
               : fmt::format("{}(num_chunks={}, loss_fn={})",
                             use("components.loss", "ChunkedLossWrapper.Config"), job_.loss_chunks, plain);
  }

  std::string trainer(int64_t steps) {
    for (const char* name : {"AdamW", "Optim", "OptimizersContainer"}) {
      use("components.optim", name);
    }
    use("components.data", "ConcatThenSplitPackingConfig");
    use("components.data", "GrainDataLoader");
    use("components.data.text_datasets", "DATASETS");
    use("config", "TrainingConfig");
    use("trainer", "Trainer");
    // There is room for four times the documents that a micro-batch has on average.
    const std::string documents = job_.document_length > 0
                                      ? fmt::format("16 + {} // document_length", 4 * tokens())
                                      : std::to_string(16 + tokens() / 128);
    return fmt::format(R"python(    optimizer = AdamW.Config(pattern=".*", lr=3e-4{})
    config = Trainer.Config(
        model=model,
        parallelism=parallelism,
        activation_remat={},
        loss={},
        optim=Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[optimizer])),
        training=TrainingConfig(
            num_tokens_per_microbatch_per_dp_rank={},
            num_tokens_per_train_step={},
            max_context_length={},
            dtype="{}",
            mixed_precision_param="{}",
            disable_cuda_graphs=True,
            steps={},
        ),
        # The data, the tokenizer, the learning rate and the checkpoints are yours to set.
        hf_assets_path=os.environ.get("TOKENIZER", "./assets/tokenizer"),
        dataloader=GrainDataLoader.Config(
            dataset=ConcatThenSplitPackingConfig(dataset=DATASETS["c4"]),
            max_num_documents={},
        ),
    )
)python",
                       job_.optimizer.precision_aware ? ", moment_dtype=\"bfloat16\"" : "", remat(), loss(),
                       tokens(), job_.global_batch * job_.sequence, job_.sequence, stored_type(job_),
                       computed_type(job_), steps, documents);
  }

  std::vector<std::string> transforms() {
    constexpr const char* module = "config.transform";
    std::vector<std::string> all;
    if (layout_.cp > 1) {
      all.push_back(fmt::format(
          "{}(inner_attention_map={{{}: {}}})", use(module, "ContextParallelTransform"),
          use("models.common.attention", gathers_keys() ? "FlexInnerAttention" : "VarlenInnerAttention"),
          use("models.common.attention.cp_attention",
              gathers_keys() ? "AllGatherKVFlexInnerAttention" : "UlyssesVarlenInnerAttention")));
    }
    if (layout_.overlaps.tensor_parallel) {
      all.push_back(use(module, "AsyncTensorParallelTransform") +
                    "(enable_sequence_parallel=True, disable_inplace_wgrad_accum=True)");
    }
    if (const Dispatcher dispatcher = layout_.tuning.dispatcher; dispatcher != Dispatcher::all_to_all) {
      all.push_back(fmt::format(
          "{}(dispatcher={}, num_max_tokens_per_rank={})", use(module, "TokenDispatcherTransform"),
          use("models.common.moe.token_dispatcher",
              dispatcher == Dispatcher::deepep ? "DeepEPTokenDispatcher" : "HybridEPTokenDispatcher"),
          tokens() / layout_.cp / layout_.tp));
    }
    if (const int64_t rank = job_.fine_tuning.lora_rank; rank > 0) {
      Job named = job_;
      named.fine_tuning.lora_targets = without_other(named.fine_tuning.lora_targets);
      all.push_back(fmt::format("{}(rank={}, alpha={}, target_modules={})", use(module, "LoRATransform"),
                                rank, 2 * rank, string_list(lora_target_names(named))));
    }
    return all;
  }

  static Projections without_other(Projections targets) {
    std::vector<std::string> names = names_of(targets);
    std::erase(names, "other");
    return projections_named(names);
  }

  /// This comes before the trainer's configuration, which refuses CP until the attention has been replaced.
  std::string transformation() {
    const std::vector<std::string> all = transforms();
    return all.empty()
               ? ""
               : fmt::format("    transforms = [\n        {},\n    ]\n    model = {}(model, transforms)\n",
                             join(all, ",\n        "), use("config.transform", "transform_model_config_"));
  }

  std::string ending() const {
    return fmt::format("{}    return config\n",
                       job_.offloads_weights
                           ? "    config.training.enable_cpu_offload = True\n"
                             "    config.debug.distinct_seed_mesh_axes = [\"pp\", \"dp_shard\"]\n"
                           : "");
  }

  const Launch& run_;
  const Job& job_;
  const UniformLayout& layout_;
  const Flavor& flavor_;
  std::map<std::string, std::set<std::string>> imports_;
};

std::string toml_parallelism(const Launch& run) {
  const UniformLayout& layout = run.layout;
  const Mesh mesh = mesh_of(layout);
  std::string text = fmt::format(R"toml([parallelism]
data_parallel_replicate_degree = {}
data_parallel_shard_degree = {}
fsdp_reshard_after_forward = "{}"
tensor_parallel_degree = {}
enable_async_tensor_parallel = {}
context_parallel_degree = {}
context_parallel_rotate_method = "{}"
expert_parallel_degree = {}
pipeline_parallel_degree = {}
)toml",
                                 mesh.replicate, mesh.shard, reshard_policy(layout), layout.tp,
                                 layout.overlaps.tensor_parallel, layout.cp,
                                 layout.context_exchange == ContextExchange::ring ? "alltoall" : "allgather",
                                 layout.ep, layout.pp);
  if (layout.tuning.dispatcher == Dispatcher::deepep) {
    text += "expert_parallel_comm_backend = \"deepep\"\n";
  }
  if (layout.pp > 1) {
    text += fmt::format(
        "pipeline_parallel_schedule = \"{}\"\npipeline_parallel_microbatch_size = "
        "{}\nmodule_fqns_per_model_part = {}\n",
        titan_schedule(layout), layout.micro_batch, module_lists(run, "output", 0));
  }
  return text;
}

std::string toml_text(const Launch& run, int64_t steps) {
  const Job& job = run.job;
  const Recompute& recompute = run.layout.recompute;
  const Flavor& flavor = *flavor_of(job.model);
  const char* format = job.fp8_recipe == Fp8Recipe::mxfp8 ? "mx" : "float8";
  std::vector<std::string> converters;
  std::string quantisation;
  std::vector<std::string> compiled(job.kernels == LayerKernels::compiled ? 1 : 0, "model");
  compiled.resize(compiled.size() + (job.loss == LossKernel::compiled ? 1 : 0), "loss");
  if (job.precision == DataType::fp8) {
    converters.push_back(fmt::format("quantize.linear.{}", format));
    quantisation = fmt::format(
        "\n[quantize.linear.{}]\nfilter_fqns = [\"output\", \"router.gate\"]\n{}", format,
        job.fp8_weights
            ? "enable_fsdp_float8_all_gather = true\nprecompute_float8_dynamic_scale_for_fsdp = true\n"
            : "");
    if (job.model.has_experts()) {
      converters.push_back(fmt::format("quantize.grouped_mm.{}", format));
      quantisation += fmt::format("\n[quantize.grouped_mm.{}]\nfqns = [\"experts\"]\n", format);
    }
  }
  return fmt::format(
      R"toml(# For torchtitan 0.2. The data, the tokenizer, the learning rate and the checkpoints are yours to set.
[model]
name = "{}"
flavor = "{}"
hf_assets_path = "./assets/tokenizer"
converters = {}

[training]
dataset = "c4"
seq_len = {}
local_batch_size = {}
global_batch_size = {}
dtype = "{}"
mixed_precision_param = "{}"
enable_cpu_offload = {}
steps = {}

{}
[activation_checkpoint]
mode = "{}"
selective_ac_option = "{}"
early_stop = true

[compile]
enable = {}
components = {}
{})toml",
      flavor.family, flavor.name, string_list(converters), job.sequence,
      run.layout.micro_batch * (run.layout.pp > 1 ? micro_batches_of(run) : 1), job.global_batch,
      stored_type(job), computed_type(job), job.offloads_weights, steps, toml_parallelism(run),
      recompute == Recompute::none ? "none"
      : recompute.is_uniform()     ? "full"
                                   : "selective",
      recompute.method == RecomputeMethod::every ? std::to_string(recompute.layers) : "op", !compiled.empty(),
      string_list(compiled), quantisation);
}

bool is_legacy(const Job& job) { return job.library == &legacy_torchtitan_layers(); }

std::vector<ConfigFile> titan_files(const Launch& run, int64_t steps) {
  return {is_legacy(run.job) ? ConfigFile{"plan.toml", toml_text(run, steps)}
                             : ConfigFile{"plan_recipe.py", RecipeWriter(run).text(steps)}};
}

std::string torchrun_command(const Launch& run, const std::string& meeting) {
  const Nodes nodes = nodes_of(run);
  return fmt::format(
      "torchrun --nnodes {} --nproc-per-node {} {}-m torchtitan.train {}", nodes.count, nodes.devices_each,
      meeting, is_legacy(run.job) ? "--job.config_file plan.toml" : "--module plan_recipe --config plan");
}

std::string titan_job_script(const Launch& run, std::optional<double> tokens,
                             std::optional<int64_t> segment_nodes) {
  return fmt::format(
      R"script({}# Fill this in, here or in the environment.
export TOKENIZER=${{TOKENIZER:-}}
: "${{TOKENIZER:?set it to the absolute path of the folder of the tokenizer}}"

{}
cd "$CONFIG_DIR"
# A batch script runs on the job's first node, where the ranks meet.
srun --cpu-bind=none --kill-on-bad-exit=1 {}{}
)script",
      script_header(run, "torchtitan", segment_nodes),
      file_commands(run.job, titan_files(run, steps_for(run.job, tokens))),
      torchrun_command(
          run,
          R"(--rdzv-backend c10d --rdzv-endpoint "$HOSTNAME:29500" --rdzv-id "${SLURM_JOB_ID:-plumbline}" )"),
      is_legacy(run.job) ? R"( --model.hf_assets_path "$TOKENIZER")" : "");
}

std::optional<std::string> find_titan_obstacle(const Job& job, const Framework& framework) {
  if (job.library != framework.library) {
    return "On CPUs, the estimate is that of Plumbline's own trainer";
  }
  const Flavor* flavor = flavor_of(job.model);
  if (flavor == nullptr) {
    return fmt::format("torchtitan has no flavor with the sizes of {}", printable(job.model.name));
  }
  if (job.sequence > flavor->longest_sequence && !is_legacy(job)) {
    return fmt::format("torchtitan's {} takes at most {} tokens", flavor->family, flavor->longest_sequence);
  }
  if (job.fine_tuning.frozen != FrozenModules() || !job.model.frozen_layers.empty() ||
      job.fine_tuning.lora_dropout > 0) {
    return "torchtitan has no setting that freezes weights without LoRA, and none for LoRA's dropout";
  }
  if (job.fine_tuning.adapts(Projection::expert_down) && job.model.has_experts() &&
      job.fine_tuning.lora_rank % 8 != 0) {
    return "torchtitan's LoRA on experts needs a rank that is a multiple of 8";
  }
  if (is_legacy(job) && job.document_length > 0) {
    return "torchtitan 0.2 masks documents only in flavors of its own";
  }
  return std::nullopt;
}

std::optional<std::string> find_titan_layout_obstacle(const Job& job, const UniformLayout& layout) {
  if (layout.cp > 1 && (job.model.has_latent_attention() || !job.model.window_layers.empty())) {
    return "torchtitan's CP for latent attention and for windows needs a transform of your own";
  }
  const auto chunks = chunk_modules(job, layout, "");
  if (std::ranges::any_of(chunks, &std::vector<std::string>::empty) || titan_schedule(layout).empty()) {
    return "torchtitan has no such pipeline";
  }
  return std::nullopt;
}

}  // namespace

const ConfigFormat& torchtitan_config() {
  static constexpr ConfigFormat format{
      .translate =
          [](Job& job, const Framework& framework, const std::optional<GpuSpec>&, std::vector<std::string>&) {
            return Translation{.obstacle = find_titan_obstacle(job, framework)};
          },
      .find_obstacle = find_titan_layout_obstacle,
      .files = [](const Launch& run) { return titan_files(run, usual_steps); },
      .command =
          [](const Launch& run) {
            return torchrun_command(run, nodes_of(run).count > 1
                                             ? R"(--rdzv-backend c10d --rdzv-endpoint "$FIRST_NODE:29500" )"
                                             : "");
          },
      .job_script = titan_job_script};
  return format;
}

}  // namespace plumbline::inline frameworks
