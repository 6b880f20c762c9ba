#include "frameworks/megatron/read_steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline frameworks {
namespace {

using Names = std::initializer_list<const char*>;

/// A flag that an option overrides is never evaluated, so it may be one that cannot be resolved.
class Merger {
 public:
  Merger(MegatronSettings& settings, const Arguments& overrides)
      : settings_(settings), overrides_(overrides) {
    for (const Option& option : job_options()) {
      if (overrides.has(option.name)) {
        values_[option.name] = overrides.texts(option.name);
      }
    }
    for (const char* name : {"model", "set", "hidden-dropout", "attention-dropout",
                             "make-vocab-size-divisible-by", "moe-router-num-groups", "moe-router-group-topk",
                             "images-per-sample", "image-size", "freeze-vision-tower"}) {
      values_.erase(name);
    }
  }

  Arguments merged() && {
    add_sizes();
    add_pipeline();
    add_recompute();
    add_sharding();
    add_precision();
    add_state_types();
    add_kernels();
    add_dispatcher();
    add_expert_switches();
    add_graphs();
    add_offload();
    values_.insert(settings_.own_options.begin(), settings_.own_options.end());
    // A flag that is absent is off, and is not for the planner to set.
    put("switches", "default");
    return {std::move(values_), {}};
  }

 private:
  bool is_given(Names options) const {
    return std::ranges::any_of(options, [&](const char* name) { return overrides_.has(name); });
  }

  /// Marks every one of the flags as read, so it must not stop at the first match.
  bool has_any(Names flags) {
    return std::ranges::count_if(flags, [&](const char* flag) { return settings_.has(flag); }) > 0;
  }

  bool is_wanted(const char* option, const char* flag) {
    return settings_.has(flag) && !values_.contains(option);
  }

  void put(const char* option, std::string value) {
    values_.try_emplace(option, std::vector{std::move(value)});
  }

  void copy_switch(const char* flag) {
    if (settings_.has(flag) && !overrides_.has(std::string("no-") + flag)) {
      values_.try_emplace(flag);
    }
  }

  void copy_count(const char* option, const char* flag) {
    if (is_wanted(option, flag)) {
      put(option, std::to_string(settings_.required_integer(flag)));
    }
  }

  void copy_text(const char* flag) {
    if (is_wanted(flag, flag)) {
      put(flag, settings_.text(flag).value_or(""));
    }
  }

  void add_sizes() {
    for (const char* flag : {"seq-length", "global-batch-size", "micro-batch-size", "gpus-per-node",
                             "mtp-num-layers", "microbatch-group-size-per-virtual-pipeline-stage"}) {
      copy_count(flag, flag);
    }
    if (is_wanted("global-batch-size", "step-batch-size-schedule")) {
      // Takes the final batch size of a schedule such as "0:768 250B:1536".
      const std::string schedule = settings_.expression("step-batch-size-schedule");
      put("global-batch-size", schedule.substr(schedule.rfind(':') + 1));
    }
    copy_count("seq-length", "encoder-seq-length");
    copy_count("gpus", "world-size");
    copy_count("tp", "tensor-model-parallel-size");
    copy_count("pp", "pipeline-model-parallel-size");
    copy_count("cp", "context-parallel-size");
    copy_count("ep", "expert-model-parallel-size");
    copy_count("etp", "expert-tensor-parallel-size");
    for (const char* flag : {"seq-length", "micro-batch-size"}) {
      if (!values_.contains(flag)) {
        settings_.note(
            fmt::format("there is no --{}, which Megatron-LM needs; give yours as an option", flag));
      }
    }
    const bool splits_tokens = settings_.has("sequence-parallel");
    if (!is_given({"sequence-parallel", "no-sequence-parallel"})) {
      values_.try_emplace(splits_tokens ? "sequence-parallel" : "no-sequence-parallel");
    }
  }

  /// Drops those of the file's flags that an option of the user's excludes.
  void replace(Names options, Names flags) {
    for (const char* option : options) {
      for (const char* flag : flags) {
        if (overrides_.has(option) && settings_.has(flag)) {
          settings_.erase(flag);
          settings_.note(fmt::format("--{} replaces its --{}", option, flag));
        }
      }
    }
  }

  void add_pipeline() {
    constexpr const char* layout = "pipeline-model-parallel-layout";
    constexpr const char* chunks = "num-virtual-stages-per-pipeline-rank";
    constexpr const char* chunk_layers = "num-layers-per-virtual-pipeline-stage";
    constexpr const char* first = "decoder-first-pipeline-num-layers";
    constexpr const char* last = "decoder-last-pipeline-num-layers";
    constexpr const char* embedding = "account-for-embedding-in-pipeline-split";
    constexpr const char* loss = "account-for-loss-in-pipeline-split";
    replace({layout}, {chunks, chunk_layers, first, last, embedding, loss});
    replace({"vpp"}, {layout, chunk_layers});
    replace({chunk_layers}, {layout, chunks, first, last});
    replace({first, last}, {layout, embedding, loss});
    replace({embedding, loss}, {layout, first, last});
    copy_count("vpp", chunks);
    for (const char* flag : {chunk_layers, first, last}) {
      copy_count(flag, flag);
    }
    copy_switch(embedding);
    copy_switch(loss);
    if (is_wanted(layout, layout)) {
      put(layout, settings_.expression(layout));
    }
  }

  void add_recompute() {
    // Releases of 2021 and 2022 used these names.
    const bool is_old_style = has_any({"checkpoint-activations", "activations-checkpoint-method"});
    const bool is_selective = settings_.has("recompute-activations");
    if (is_selective && !is_given({"recompute-granularity"})) {
      values_.try_emplace("recompute-activations");
    }
    if (values_.contains("recompute-activations")) {
      put("recompute-granularity", "selective");
    }
    copy_text("recompute-granularity");
    put("recompute-granularity", is_old_style ? "full" : "none");

    const std::string granularity = lower_case(values_["recompute-granularity"].back());
    const bool has_details = has_any({"recompute-method", "recompute-num-layers", "recompute-modules"});
    if (granularity == "selective" && is_wanted("recompute-modules", "recompute-modules")) {
      values_["recompute-modules"] = settings_.texts("recompute-modules");
    }
    // Megatron refuses a method beside selective recompute, and ignores one beside none.
    const bool is_overridden = is_given({"recompute-granularity", "recompute-activations"});
    if (granularity == "full" || (granularity == "selective" && !is_overridden)) {
      copy_text("recompute-method");
      copy_count("recompute-num-layers", "recompute-num-layers");
    } else if (granularity == "none" && has_details && !is_overridden &&
               settings_.origin() == MegatronSettings::Origin::script) {
      settings_.note("nothing is recomputed, since there is no --recompute-granularity");
    }
    if (granularity == "full" && is_old_style) {
      copy_count("recompute-num-layers", "checkpoint-num-layers");
      copy_count("recompute-num-layers", "activations-checkpoint-num-layers");
      put("recompute-num-layers", "1");
      put("recompute-method", settings_.text("activations-checkpoint-method").value_or("uniform"));
    }
  }

  void add_sharding() {
    constexpr const char* strategy = "data-parallel-sharding-strategy";
    // A log shows Muon's form of the distributed optimizer under the second name.
    const bool is_distributed =
        has_any({"use-distributed-optimizer", "use-layer-wise-distributed-optimizer"}) ||
        settings_.unresolved_text("optimizer") == "dist_muon";
    const bool is_torch_fsdp = settings_.has("use-torch-fsdp2");
    const bool is_own_fsdp = has_any({"use-megatron-fsdp", "use-custom-fsdp"});
    const bool has_strategy = settings_.has(strategy);
    const bool has_stage =
        settings_.launcher.kind == Launcher::megatron_deepspeed && settings_.has("zero-stage");
    for (const char* flag :
         {"tp-comm-overlap", "overlap-grad-reduce", "overlap-param-gather", "no-overlap-p2p-communication"}) {
      copy_switch(flag);
    }
    if (is_given({"distributed-optimizer", "no-distributed-optimizer", "zero-stage", "fsdp", strategy})) {
      return;
    }
    // The strategy counts only under Megatron-FSDP.
    if (has_stage) {
      copy_count("zero-stage", "zero-stage");
    } else if (is_own_fsdp && has_strategy) {
      copy_text(strategy);
    } else if (is_own_fsdp || is_torch_fsdp) {
      put("zero-stage", "3");
    } else {
      put("zero-stage", is_distributed ? "1" : "0");
    }
  }

  void add_precision() {
    const bool is_bf16 = settings_.has("bf16");
    const bool is_fp16 = settings_.has("fp16");
    const bool is_fp8 = has_any({"fp8-format", "fp8-hybrid", "fp8-e4m3"});
    const bool is_fp4 = settings_.has("fp4-format");
    const bool allows_tf32 = settings_.has("allow-tf32");
    const bool has_fp8_weights = has_any({"fp8-param-gather", "fp4-param-gather"});
    const bool is_overridden = is_given({"dtype", "bf16", "fp16", "fp8-format", "fp4-format"});
    if (!is_overridden && is_fp4) {
      put("dtype", "nvfp4");
    } else if (!is_overridden) {
      put("dtype", is_fp8 ? "fp8" : is_bf16 ? "bf16" : is_fp16 ? "fp16" : allows_tf32 ? "tf32" : "fp32");
      if (is_bf16) {
        copy_switch("fp16");
      } else if (is_fp8) {
        settings_.note("fp8 is counted with bf16 elsewhere, although there is no --bf16");
      } else if (!is_fp16) {
        settings_.note("there is neither --bf16 nor --fp16, so Megatron-LM trains in fp32");
      }
    }
    const bool may_stay_fp8 = !is_overridden || is_given({"fp8-format"}) || overrides_.text("dtype") == "fp8";
    const bool asks_for_fp4 = is_given({"fp4-format"}) || overrides_.text("dtype") == "nvfp4";
    if (has_fp8_weights && (may_stay_fp8 || asks_for_fp4) && !is_given({"no-fp8-param-gather"})) {
      values_.try_emplace("fp8-param-gather");
    }
    if (is_wanted("fp8-recipe", "fp8-recipe") && is_fp8 && may_stay_fp8) {
      if (settings_.text("fp8-recipe") == "custom") {
        settings_.note("its custom --fp8-recipe is not modelled, and is counted as tensorwise");
        put("fp8-recipe", "tensorwise");
      }
      copy_text("fp8-recipe");
    } else if (is_fp8 && may_stay_fp8) {
      put("fp8-recipe", "delayed");
    }
  }

  void add_state_types() {
    constexpr const char* half = "grad-reduce-in-bf16";
    constexpr const char* wide = "accumulate-allreduce-grads-in-fp32";
    const bool is_fsdp = has_any({"use-megatron-fsdp", "use-custom-fsdp"});
    const std::string fsdp_type = settings_.unresolved_text("megatron-fsdp-main-grads-dtype");
    has_any({half, "main-grads-dtype", wide});
    const bool is_overridden = is_given({half, "main-grads-dtype", wide});
    if (!is_overridden && is_fsdp && !fsdp_type.empty() && fsdp_type != "auto") {
      values_.try_emplace(settings_.text("megatron-fsdp-main-grads-dtype") == "fp32" ? wide : half);
    } else if (!is_overridden) {
      copy_text("main-grads-dtype");
      copy_switch(settings_.has("bf16") && settings_.has(half) ? half : wide);
    }
    if (settings_.peek("megatron-fsdp-main-params-dtype") == settings_.peek("main-params-dtype")) {
      settings_.has("megatron-fsdp-main-params-dtype");
    }
    // `note_unmodelled_flags` names the other optimizers.
    if (const std::string optimizer = settings_.unresolved_text("optimizer");
        optimizer == "muon" || optimizer == "dist_muon") {
      put("optimizer", "muon");
    }
    copy_switch("use-precision-aware-optimizer");
    for (const char* flag : {"main-params-dtype", "exp-avg-dtype", "exp-avg-sq-dtype"}) {
      copy_text(flag);
    }
  }

  void add_kernels() {
    copy_switch("cross-entropy-loss-fusion");
    copy_text("cross-entropy-fusion-impl");
    // Without Transformer Engine, attention is fused only on request.
    if (!settings_.has("use-flash-attn") && settings_.peek("transformer-impl") == "local") {
      put("attention-backend", "unfused");
    }
    copy_text("attention-backend");
    if (is_wanted("cp-comm-type", "cp-comm-type")) {
      const std::vector<std::string> types = settings_.texts("cp-comm-type");
      if (std::count(types.begin(), types.end(), types[0]) == std::ssize(types) && types[0] != "a2a+p2p") {
        put("cp-comm-type", types[0]);
      } else {
        settings_.note("its mixed --cp-comm-type is not modelled, and is counted as the model's default");
      }
    } else if (!is_given({"cp"})) {
      put("cp-comm-type", "p2p");
    }
  }

  /// `note_unmodelled_flags` names the dispatchers that are counted as another.
  void add_dispatcher() {
    constexpr const char* type = "moe-token-dispatcher-type";
    constexpr const char* backend = "moe-flex-dispatcher-backend";
    has_any({type, backend, "moe-enable-deepep"});
    if (is_given({"dispatcher", backend})) {
      return;
    }
    // A model without experts may leave the type unresolved.
    if (is_wanted(type, type) &&
        (settings_.has("num-experts") ? settings_.peek(type) : settings_.unresolved_text(type)) == "flex") {
      put(type, "flex");
    }
    put(type, "alltoall");
    if (values_[type] == std::vector<std::string>{"flex"} && settings_.text(backend) == "hybridep") {
      put(backend, "hybridep");
    }
  }

  void add_expert_switches() {
    copy_switch("overlap-moe-expert-parallel-comm");
    if (settings_.has("delay-wgrad-compute") && !is_given({"no-overlap-moe-expert-parallel-comm"})) {
      copy_switch("delay-wgrad-compute");
    }
    copy_switch("moe-shared-expert-overlap");
    // Megatron takes a negative factor for none.
    if (constexpr const char* factor = "moe-expert-capacity-factor";
        is_wanted(factor, factor) && settings_.number(factor) > 0.0) {
      copy_text(factor);
    }
    copy_switch("moe-pad-expert-input-to-capacity");
  }

  /// Scopes of parts that we do not model are left out.
  std::vector<std::string> graph_scopes() {
    std::vector<std::string> words = settings_.texts("cuda-graph-modules");
    append_range(words, settings_.texts("cuda-graph-scope"));
    std::vector<std::string> scopes;
    for (std::string word : split(join(words, ","), ',')) {
      // A log has "<CudaGraphModule.attn:2>".
      word.erase(0, word.find('.') + 1);
      word.resize(std::min(word.find(':'), word.size()));
      scopes.push_back(std::move(word));
    }
    // These two mean as much of the layer as has static shapes.
    if (scopes.empty() || contains(scopes, "full")) {
      scopes = {"attn", "mamba", "mlp"};
      scopes.emplace_back(values_.contains("moe-pad-expert-input-to-capacity") ? "moe" : "moe_preprocess");
    }
    // Megatron's local graphs add the router by themselves.
    if (contains(scopes, "moe_preprocess") && !contains(scopes, "moe_router")) {
      scopes.emplace_back("moe_router");
    }
    std::erase_if(scopes, [](const std::string& scope) {
      return std::ranges::none_of(graph_scope_names(),
                                  [&](const auto& known) { return scope == known.name; });
    });
    return scopes.empty() ? std::vector<std::string>{"none"} : scopes;
  }

  void add_graphs() {
    has_any({"cuda-graph-impl", "cuda-graph-modules", "cuda-graph-scope"});
    const bool is_old_style = has_any({"enable-cuda-graph", "external-cuda-graph"});
    if (is_given({"cuda-graph-scope"})) {
      return;
    }
    const std::string implementation = settings_.text("cuda-graph-impl").value_or("none");
    if (implementation == "full_iteration") {
      put("cuda-graph-scope", implementation);
    } else if (implementation != "none" || is_old_style) {
      values_["cuda-graph-scope"] = graph_scopes();
    }
  }

  void add_offload() {
    constexpr const char* modules = "offload-modules";
    if (const bool is_on = settings_.has("fine-grained-activation-offloading");
        is_wanted(modules, modules) && is_on) {
      for (const std::string& name : settings_.texts(modules)) {
        if (name == "fused_group_mlp") {
          append_range(values_[modules], std::vector<std::string>{"expert_fc1", "moe_act"});
        } else if (std::ranges::any_of(offload_module_names(),
                                       [&](const auto& known) { return name == known.name; })) {
          values_[modules].push_back(name);
        } else {
          settings_.note(fmt::format("the offload of {} is not modelled", printable(name)));
        }
      }
    }
    copy_count("cpu-offloading-num-layers", "cpu-offloading-num-layers");
    // Megatron ignores the fraction without the flag.
    constexpr const char* fraction = "optimizer-offload-fraction";
    settings_.has(fraction);
    if (settings_.has("optimizer-cpu-offload")) {
      copy_switch("optimizer-cpu-offload");
      copy_text(fraction);
    }
  }

  MegatronSettings& settings_;
  const Arguments& overrides_;
  Arguments::Values values_;
};

}  // namespace

Arguments merged_options(MegatronSettings& settings, const Arguments& overrides) {
  return Merger(settings, overrides).merged();
}

}  // namespace plumbline::inline frameworks
