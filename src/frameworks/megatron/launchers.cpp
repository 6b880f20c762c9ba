#include "frameworks/megatron/launchers.hpp"

#include <algorithm>
#include <filesystem>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "frameworks/config/config_options.hpp"
#include "frameworks/shell/gaps.hpp"
#include "frameworks/shell/syntax.hpp"

// The defaults are those of ms-swift 4.6, and of slime's and Megatron-DeepSpeed's sources in 2026.

namespace plumbline::inline frameworks {
namespace {

std::string file_name_in(const std::string& word) {
  return std::filesystem::path(without_gaps(word, Gap::words)).filename();
}

void set_unless_given(MegatronSettings& settings, const std::string& flag, const std::string& value = "") {
  if (!settings.has(flag)) {
    settings.set(flag, split(value, ' '));
  }
}

void rename_flag(MegatronSettings& settings, const std::string& flag, const std::string& megatrons) {
  if (settings.has(flag)) {
    settings.set(megatrons, settings.texts(flag));
    settings.erase(flag);
  }
}

void drop_flags(MegatronSettings& settings, std::string_view patterns) {
  for (const auto& [flag, value] : settings.unread()) {
    if (fits_any(flag, patterns)) {
      settings.erase(flag);
    }
  }
}

int64_t count_or(MegatronSettings& settings, const std::string& flag, int64_t usual) {
  const int64_t count = settings.integer(flag).value_or(usual);
  if (count < 1) {
    throw InputError("{}: --{} is 0; give it at least 1", settings.source(), flag);
  }
  return count;
}

/// Megatron-DeepSpeed counts layers from 1, and puts the experts in the last of each interval.
void restate_deepspeed_experts(MegatronSettings& settings) {
  const int64_t interval = count_or(settings, "expert-interval", 2);
  const int64_t top_k = count_or(settings, "topk", 1);
  const std::string capacity = settings.text("moe-train-capacity-factor").value_or("1");
  const bool drops_tokens = !settings.has("disable-moe-token-dropping");
  const bool splits_experts = settings.has("enable-expert-tensor-parallelism");
  const std::vector<std::string> counts = settings.texts("num-experts");
  if (counts.size() > 1 || settings.text("mlp-type") == "residual") {
    throw InputError(
        "{}: Megatron-DeepSpeed's pyramid and residual experts are not modelled; give one "
        "--num-experts, and --mlp-type standard",
        settings.source());
  }
  if (count_or(settings, "num-experts", 1) == 1) {
    settings.erase("num-experts");
    drop_flags(settings, "moe-* create-moe-param-group");
    return;
  }
  const int64_t layers = settings.required_integer("num-layers");
  settings.set("moe-layer-freq",
               {fmt::format("([0]*{}+[1])*{}+[0]*{}", interval - 1, layers / interval, layers % interval)});
  settings.set("moe-router-topk", {std::to_string(top_k)});
  settings.set("moe-token-dispatcher-type", {"alltoall"});
  if (top_k == 1) {
    settings.set("moe-router-pre-softmax", {});
  }
  rename_flag(settings, "moe-expert-parallel-size", "expert-model-parallel-size");
  if (!splits_experts) {
    settings.set("expert-tensor-parallel-size", {"1"});
  }
  if (drops_tokens) {
    settings.set("moe-expert-capacity-factor", {capacity});
    settings.set("moe-pad-expert-input-to-capacity", {});
  }
  drop_flags(settings, "moe-eval-capacity-factor moe-min-capacity create-moe-param-group");
}

void restate_deepspeed(MegatronSettings& settings) {
  restate_deepspeed_experts(settings);
  if (!settings.has("zero-stage")) {
    settings.note(
        "it has no --zero-stage, so ZeRO is taken to be off; if its DeepSpeed JSON has a stage, add --zero");
  }
  if (settings.has("num-key-value-heads")) {
    rename_flag(settings, "num-key-value-heads", "num-query-groups");
    settings.set("group-query-attention", {});
  }
  if (settings.integer("ds-sequence-parallel-size") > 1) {
    rename_flag(settings, "ds-sequence-parallel-size", "context-parallel-size");
    settings.set("cp-comm-type", {"a2a"});
  }
  const auto is_flash = [](const auto& flag) { return flag.first.starts_with("use-flash-attn"); };
  set_unless_given(settings, "attention-backend",
                   std::ranges::any_of(settings.unread(), is_flash) ? "flash" : "unfused");
  if (settings.has("cpu-optimizer")) {
    settings.set("optimizer-cpu-offload", {});
    settings.set("use-precision-aware-optimizer", {});
  }
  if (settings.has("partition-activations") || settings.has("checkpoint-in-cpu")) {
    settings.note("its checkpoints are counted whole and on the GPU, so the run needs less than this");
  }
  settings.set("no-overlap-p2p-communication", {});
  drop_flags(settings, "deepspeed deepspeed-* use-flash-attn-* no-pipeline-parallel synchronize-each-layer");
}

/// Its switches take true or false.
bool swift_switch(MegatronSettings& settings, const std::string& flag, bool usual) {
  return settings.has(flag) ? !fits_any(lower_case(settings.unresolved_text(flag)), "false f no n 0") : usual;
}

/// Returns its options for LoRA under the planner's names, or none.
Arguments::Values swift_adapters(MegatronSettings& settings, const char* usual_type) {
  rename_flag(settings, "train-type", "tuner-type");
  const std::string type = settings.text("tuner-type").value_or(usual_type);
  if (type != "lora" && type != "full") {
    throw InputError("{}: ms-swift's --tuner_type {} is not modelled; use lora or full", settings.source(),
                     printable(type));
  }
  const Arguments::Values values{
      {"lora-rank", {std::to_string(count_or(settings, "lora-rank", 8))}},
      {"lora-dropout", {settings.text("lora-dropout").value_or("0.05")}},
      {"lora-targets", settings.has("target-modules") ? settings.texts("target-modules")
                                                      : std::vector<std::string>{"all-linear"}}};
  return type == "lora" ? values : Arguments::Values();
}

constexpr const char* idle_swift_flags =
    "dataset* val-dataset* cached-* split-dataset-ratio system template model-type model-author model-name "
    "use-hf lora-alpha lora-rank lora-dropout merge-lora num-train-epochs max-epochs max-steps learning-rate "
    "warmup-* report-to packing padding-free streaming lazy-tokenize mcore-* per-device-eval-* "
    "truncation-strategy loss-scale add-version";

void find_swift_length(MegatronSettings& settings) {
  rename_flag(settings, "max-length", "seq-length");
  rename_flag(settings, "packing-length", "seq-length");
  if (settings.has("seq-length") && !swift_switch(settings, "packing", false)) {
    settings.note("every sample is counted at its --max_length");
  }
}

void restate_swift(MegatronSettings& settings) {
  find_swift_length(settings);
  const bool is_fp16 = swift_switch(settings, "fp16", settings.text("torch-dtype") == "float16");
  const bool overlaps_pipeline = swift_switch(settings, "overlap-p2p-comm", true);
  for (const char* flag : {"use-distributed-optimizer", "cross-entropy-loss-fusion", "moe-grouped-gemm"}) {
    const bool is_on = swift_switch(settings, flag, true);
    is_on ? settings.set(flag, {}) : settings.erase(flag);
  }
  for (const auto& [flag, value] : settings.unread()) {
    if (lower_case(value) == "true") {
      settings.set(flag, {});
    } else if (lower_case(value) == "false") {
      settings.erase(flag);
    }
  }
  settings.erase(is_fp16 ? "bf16" : "fp16");
  settings.set(is_fp16 ? "fp16" : "bf16", {});
  if (!overlaps_pipeline) {
    settings.set("no-overlap-p2p-communication", {});
  }
  rename_flag(settings, "virtual-pipeline-model-parallel-size", "num-virtual-stages-per-pipeline-rank");
  for (const auto& [flag, value] : {std::pair("micro-batch-size", "1"),
                                    {"global-batch-size", "16"},
                                    {"recompute-granularity", "selective"},
                                    {"attention-backend", "flash"},
                                    {"moe-token-dispatcher-type", "alltoall"},
                                    {"no-create-attention-mask-in-dataloader", ""}}) {
    set_unless_given(settings, flag, value);
  }
  if (settings.integer("expert-model-parallel-size") > 1) {
    set_unless_given(settings, "expert-tensor-parallel-size", "1");
  }
  settings.own_options = swift_adapters(settings, "full");
  drop_flags(settings, idle_swift_flags);
}

void restate_slime(MegatronSettings& settings) {
  const int64_t node_devices = count_or(settings, "actor-num-gpus-per-node", 8);
  settings.set("gpus-per-node", {std::to_string(node_devices)});
  settings.set("world-size",
               {std::to_string(checked_product({count_or(settings, "actor-num-nodes", 1), node_devices}))});
  // A sample that is longer than the limit gets a micro-batch of its own.
  const int64_t longest = settings.integer("rollout-max-response-len").value_or(0) +
                          settings.integer("rollout-max-prompt-len").value_or(0);
  if (settings.has("use-dynamic-batch-size")) {
    const int64_t tokens =
        std::max(longest, checked_product({settings.required_integer("max-tokens-per-gpu"),
                                           count_or(settings, "context-parallel-size", 1)}));
    settings.set("seq-length", {std::to_string(tokens)});
    settings.set("micro-batch-size", {"1"});
    settings.note(
        fmt::format("each sample is taken to fill a micro-batch of {} tokens; shorter ones share one, "
                    "which takes as much memory and less time",
                    tokens));
  }
  if (settings.has("rollout-batch-size") && !settings.has("global-batch-size")) {
    const int64_t samples = checked_product(
        {count_or(settings, "rollout-batch-size", 1), count_or(settings, "n-samples-per-prompt", 1)});
    settings.set("global-batch-size",
                 {std::to_string(samples / count_or(settings, "num-steps-per-rollout", 1))});
  }
  set_unless_given(settings, "seq-length", std::to_string(longest > 0 ? longest : 4096));
  set_unless_given(settings, "micro-batch-size", "1");
  set_unless_given(settings, settings.has("fp16") ? "fp16" : "bf16");
  set_unless_given(settings, "use-distributed-optimizer");
  set_unless_given(settings, "no-create-attention-mask-in-dataloader");
  settings.note("only the actor's training step is sized, and not the rollout or a reference model");
  drop_flags(settings,
             "*rollout* sglang-* *kl-* use-tis entropy-coef eps-clip* advantage-* n-samples-* rm-type *-key "
             "prompt-data apply-chat-template balance-data colocate ref-load use-wandb num-gpus-per-node "
             "max-tokens-per-gpu over-sampling-* dynamic-sampling-*");
}

void read_swift_sharding(MegatronSettings& settings, ConfigOptions& options) {
  const auto preset = settings.text("deepspeed");
  if (preset && !fits_any(*preset, "zero[0-3] zero[23]_offload")) {
    throw InputError(
        "{}: its --deepspeed names the file {}; add --set deepspeed=zero2, or the preset that is like it",
        settings.source(), printable(*preset));
  }
  options.framework = preset ? "deepspeed" : "transformers";
  options.put("zero-stage", preset ? preset->substr(4, 1) : settings.has("fsdp") ? "3" : "0");
  options.flag_if(preset == "zero2_offload", "optimizer-cpu-offload");
  options.flag_if(preset == "zero3_offload", "offload-weights");
}

}  // namespace

size_t swift_position(std::span<const std::string> words) {
  const auto found =
      std::ranges::adjacent_find(words, [](const std::string& program, const std::string& command) {
        return fits_any(file_name_in(program), "megatron swift") && fits_any(command, "sft pt rlhf");
      });
  return static_cast<size_t>(found - words.begin());
}

Launcher launcher_of(std::span<const std::string> program, const MegatronSettings& settings) {
  const std::string name = file_name_in(program.front());
  const auto flags = settings.unread();
  if (swift_position(program) == 0) {
    const auto kind = program[1] == "rlhf" ? Launcher::unknown
                      : name == "swift"    ? Launcher::swift_trainer
                                           : Launcher::swift;
    return {kind, name + " " + program[1]};
  }
  if (std::ranges::any_of(
          flags, [](const auto& flag) { return fits_any(flag.first, "actor-num-* rollout-batch-size"); }) &&
      fits_any(name, "train.py train_async.py")) {
    return {Launcher::slime, name};
  }
  // A list of flags has no program, and a variable may hold any.
  const bool is_megatrons = name.empty() || program.front().starts_with('-') || is_unknown(program.front()) ||
                            has_gap(name) || fits_any(name, "*pretrain* *gpt* *megatron* *mamba* *hybrid*");
  return {!is_megatrons                 ? Launcher::unknown
          : flags.contains("deepspeed") ? Launcher::megatron_deepspeed
                                        : Launcher::megatron,
          name};
}

void restate_for_megatron(MegatronSettings& settings) {
  switch (settings.launcher.kind) {
    case Launcher::megatron_deepspeed: return restate_deepspeed(settings);
    case Launcher::swift: return restate_swift(settings);
    case Launcher::slime: return restate_slime(settings);
    default: return;
  }
}

NotedJobRequest read_swift_trainer(MegatronSettings& settings, const Arguments& overrides) {
  ConfigOptions options{.source = settings.source(), .values = swift_adapters(settings, "lora")};
  options.model = overrides.has("model") ? std::nullopt : settings.text("model");
  find_swift_length(settings);
  if (!overrides.has("seq-length")) {
    options.put("seq-length", settings.integer("seq-length"));
    if (!settings.has("seq-length")) {
      throw InputError("{} has no --max_length; add --seq-length with its longest sample's",
                       settings.source());
    }
  }
  const int64_t devices = overrides.count("gpus").value_or(count_or(settings, "world-size", 1));
  const int64_t micro_batch = count_or(settings, "per-device-train-batch-size", 1);
  options.put("gpus", devices);
  options.put("micro-batch-size", micro_batch);
  options.accumulation = count_or(settings, "gradient-accumulation-steps",
                                  ceil_div(16, checked_product({micro_batch, devices})));
  const std::string type = settings.text("torch-dtype").value_or("bfloat16");
  options.put("dtype", type == "float16" ? "fp16" : "bf16");
  options.put("weights-dtype", type == "float32" && !settings.has("deepspeed") ? "fp32" : "bf16");
  options.is_cast_when_sharded = !settings.has("deepspeed");
  options.put("recompute-granularity",
              swift_switch(settings, "gradient-checkpointing", true) ? "full" : "none");
  options.flag_if(swift_switch(settings, "use-liger-kernel", false), "liger");
  options.flag_if(settings.integer("quant-bits") == 4, "qlora");
  if (settings.text("attn-impl") == "eager") {
    options.put("attention-backend", "unfused");
  }
  read_swift_sharding(settings, options);
  drop_flags(settings, idle_swift_flags);
  drop_flags(settings,
             "model gpus-per-node world-size quant-method bnb-* save-* eval-* logging-* dataloader-* *-dir "
             "lr-* weight-decay *seed");
  if (const auto rest = settings.unread(); !rest.empty()) {
    settings.note(
        "these flags were not used, and their effect is not known: " +
        join(transformed(rest, [](const auto& flag) { return "--" + printable(flag.first); }), ", "));
  }
  options.warnings = std::move(settings.notes());
  return to_request(std::move(options), overrides);
}

}  // namespace plumbline::inline frameworks
