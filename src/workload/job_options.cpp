#include "workload/job_options.hpp"

#include <algorithm>

#include "core/counts.hpp"
#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/image_options.hpp"

namespace plumbline::inline workload {
namespace {

std::vector<Option> setting_options() {
  using enum OptionKind;
  return {
      {"dtype", value, "TYPE",
       "Training precision: bf16, fp16, fp32, tf32, or fp8 or nvfp4 GEMMs with bf16 elsewhere (default: the "
       "device's)"},
      {"bf16", flag, "", "The same as --dtype bf16"},
      {"fp16", flag, "", "The same as --dtype fp16"},
      {"fp8-format", value, "e4m3|hybrid", "The same as --dtype fp8"},
      {"fp4-format", value, "e2m1", "The same as --dtype nvfp4"},
      {"fp8-recipe", value, "NAME",
       "How fp8 is scaled: delayed, tensorwise, blockwise or mxfp8 (default: delayed, or tensorwise where "
       "moe_act or layernorm may be recomputed)"},
      {"fp8-param-gather",
       flag,
       "",
       "Store and all-gather fp8 or nvfp4 weights in that type, without a bf16 copy",
       {"fp4-param-gather"}},
      {"no-fp8-param-gather", flag, "", "Keep a bf16 copy of the weights, and all-gather that"},
      {"grad-reduce-in-bf16", flag, "", "Accumulate and reduce gradients in 16 bits (default with fp16)"},
      {"accumulate-allreduce-grads-in-fp32", flag, "",
       "Accumulate and reduce gradients in fp32 (default, except with fp16)"},
      {"use-precision-aware-optimizer", flag, "",
       "Allow optimizer state in types narrower than fp32, and store smaller master weights"},
      {"main-grads-dtype", value, "fp32|bf16", "Type of the accumulated gradients"},
      {"main-params-dtype", value, "fp32|fp16",
       "Type of the master weights, with the precision-aware optimizer"},
      {"exp-avg-dtype", value, "TYPE", "Type of Adam's first moment: fp32, bf16, fp16 or fp8"},
      {"exp-avg-sq-dtype", value, "TYPE", "Type of Adam's second moment: fp32, bf16, fp16 or fp8"},
      {"attention-backend", value, "fused|unfused",
       "Attention kernel (default: fused, if the device and the precision support it)"},
      {"cross-entropy-loss-fusion", flag, "", "Use a fused cross-entropy kernel"},
      {"no-cross-entropy-loss-fusion", flag, "", "Do not use a fused cross-entropy kernel"},
      {"cross-entropy-fusion-impl", value, "native|te",
       "Fused cross-entropy kernel (default: native); te is only for estimating runs that used it"},
      {"hidden-dropout", value, "RATE",
       "Dropout rate after the embedding, attention and the MLP (default: the model's)"},
      {"attention-dropout", value, "RATE",
       "Dropout rate of the attention probabilities (default: the model's)"},
      {"make-vocab-size-divisible-by", value, "N",
       "Pad each TP rank's vocabulary to a multiple of N (default: 128)"},
      {"mtp-num-layers", value, "N", "Layers of multi-token prediction (default: none)"},
      {"routing-imbalance", value, "FACTOR",
       "Ratio of the busiest expert-parallel rank's tokens to the mean (default: 1, and the search leaves "
       "memory for 1.25)"},
  };
}

std::vector<Option> training_method_options() {
  using enum OptionKind;
  return {
      {"optimizer", value, "adam|adam8bit|muon",
       "The optimizer: Adam, Adam with 8-bit moments, or Muon for the layers' matrices (default: adam)"},
      {"optimizer-offload-fraction", value, "SHARE",
       "Share of the optimizer's state, from 0 to 1, that the CPU holds and updates; in Megatron-LM it turns "
       "on "
       "--use-precision-aware-optimizer"},
      {"optimizer-cpu-offload", flag, "", "The same as --optimizer-offload-fraction 1, unless that is given"},
      {"moe-expert-capacity-factor", value, "FACTOR",
       "Drop the tokens that an expert gets beyond this multiple of an even share (default: drop none)"},
      {"moe-pad-expert-input-to-capacity", flag, "", "Pad each expert's tokens to its capacity"},
      {"moe-router-num-groups", value, "N",
       "Groups of experts for node-limited routing (default: the model's)"},
      {"moe-router-group-topk", value, "N", "Groups among whose experts a token may choose"},
      {"switches", value, "expert|default",
       "How to set the dispatcher, overlaps, CUDA graphs and fusions that are not given: as an expert would "
       "(the default of a plan), or as the framework does (that of `planner memory`)"},
  };
}

std::optional<DataType> read_type(const Arguments& arguments, const char* name,
                                  const std::vector<std::string>& allowed) {
  const auto chosen = arguments.choice(name, allowed);
  return chosen ? std::optional(parse_data_type(*chosen)) : std::nullopt;
}

std::optional<std::string> read_dtype_name(const Arguments& arguments) {
  return arguments.choice("dtype", {"bf16", "fp16", "fp32", "tf32", "fp8", "nvfp4"});
}

/// NVFP4 is a recipe of fp8's GEMMs.
std::optional<DataType> read_precision(const Arguments& arguments) {
  std::optional<DataType> precision;
  if (const auto name = read_dtype_name(arguments)) {
    precision = *name == "nvfp4" ? DataType::fp8 : parse_data_type(*name);
  }
  const auto settle = [&](bool is_given, DataType type) {
    // Megatron-LM takes --bf16 beside fp8, for everything else.
    if (!is_given || (precision == DataType::fp8 && type == DataType::bf16)) {
      return;
    }
    if (precision.value_or(type) != type && (precision != DataType::bf16 || type != DataType::fp8)) {
      throw InputError("both {} and {} are asked for; keep one", to_string(*precision), to_string(type))
          .about({"dtype"});
    }
    precision = type;
  };
  settle(arguments.choice("fp8-format", {"e4m3", "hybrid"}).has_value(), DataType::fp8);
  settle(arguments.choice("fp4-format", {"e2m1"}).has_value(), DataType::fp8);
  settle(arguments.has("bf16"), DataType::bf16);
  settle(arguments.has("fp16"), DataType::fp16);
  return precision;
}

std::optional<Fp8Recipe> read_fp8_recipe(const Arguments& arguments) {
  if (const auto dtype = read_dtype_name(arguments); dtype == "nvfp4" || arguments.has("fp4-format")) {
    if (dtype == "fp8" || arguments.has("fp8-format") || arguments.has("fp8-recipe")) {
      throw InputError("both nvfp4 and fp8 are asked for; keep one").about({"dtype", "fp8-recipe"});
    }
    return Fp8Recipe::nvfp4;
  }
  const std::vector<std::string> names{"delayed", "tensorwise", "blockwise", "mxfp8"};
  const auto name = arguments.choice("fp8-recipe", names);
  return name ? std::optional(static_cast<Fp8Recipe>(std::ranges::find(names, *name) - names.begin()))
              : std::nullopt;
}

void read_state_types(const Arguments& arguments, JobRequest& request) {
  const std::vector<std::string> moment_types{"fp32", "bf16", "fp16", "fp8"};
  const std::string kind = arguments.choice("optimizer", {"adam", "adam8bit", "muon"}).value_or("adam");
  request.optimizer_kind = kind == "adam"   ? OptimizerKind::adam
                           : kind == "muon" ? OptimizerKind::muon
                                            : OptimizerKind::adam8bit;
  request.optimizer_offload = static_cast<float>(
      arguments.number("optimizer-offload-fraction", 0, 1)
          .value_or(arguments.has("optimizer-cpu-offload") || arguments.has("offload-weights") ? 1 : 0));
  // Megatron-LM's optimizer on the CPU is a form of its precision-aware one.
  request.optimizer = {arguments.has("use-precision-aware-optimizer") || request.optimizer_offload > 0,
                       read_type(arguments, "main-params-dtype", {"fp32", "fp16"}).value_or(DataType::fp32),
                       read_type(arguments, "exp-avg-dtype", moment_types).value_or(DataType::fp32),
                       read_type(arguments, "exp-avg-sq-dtype", moment_types).value_or(DataType::fp32)};
  const std::optional<bool> fp8_weights = arguments.toggle("fp8-param-gather");
  request.fp8_weights = fp8_weights.value_or(false);
  request.has_given_fp8_weights = fp8_weights.has_value();
  const bool half = arguments.has("grad-reduce-in-bf16") ||
                    read_type(arguments, "main-grads-dtype", {"fp32", "bf16"}) == DataType::bf16;
  const bool wide = arguments.has("accumulate-allreduce-grads-in-fp32");
  if (half && wide) {
    throw InputError("--accumulate-allreduce-grads-in-fp32 contradicts gradients in bf16; keep one")
        .about({"accumulate-allreduce-grads-in-fp32", "grad-reduce-in-bf16"});
  }
  request.half_gradients = half || wide ? std::optional(half) : std::nullopt;
}

void read_model_changes(const Arguments& arguments, std::optional<Architecture>& model) {
  for (const char* name :
       {"hidden-dropout", "attention-dropout", "make-vocab-size-divisible-by", "moe-router-num-groups",
        "moe-router-group-topk", "images-per-sample", "image-size", "freeze-vision-tower"}) {
    if (arguments.has(name) && !model) {
      throw InputError("--{} changes a model; name one with --model", name).about({"model", name});
    }
  }
  constexpr double highest_rate = 0.99;
  if (const auto rate = arguments.number("hidden-dropout", 0, highest_rate)) {
    model->embedding_dropout = model->hidden_dropout = static_cast<float>(*rate);
  }
  if (const auto rate = arguments.number("attention-dropout", 0, highest_rate)) {
    model->attention_dropout = static_cast<float>(*rate);
  }
  if (const auto multiple = arguments.integer("make-vocab-size-divisible-by", 1, 1 << 20)) {
    model->vocabulary_multiple = *multiple;
  }
  if (model) {
    read_routing_groups(arguments, *model);
    read_images(arguments, *model);
  }
}

ExpertCapacity read_expert_capacity(const Arguments& arguments) {
  constexpr double least_factor = 0.01;
  constexpr double most_factor = 1024;
  return {static_cast<float>(
              arguments.number("moe-expert-capacity-factor", least_factor, most_factor).value_or(0)),
          arguments.has("moe-pad-expert-input-to-capacity")};
}

}  // namespace

std::string_view dtype_name(const Job& job) {
  if (job.precision == DataType::fp8 && job.fp8_recipe == Fp8Recipe::nvfp4) {
    return to_string(job.fp8_recipe);
  }
  return to_string(job.precision);
}

void read_routing_groups(const Arguments& arguments, Architecture& model) {
  const auto groups = arguments.integer("moe-router-num-groups");
  const auto top_groups = arguments.integer("moe-router-group-topk");
  if (!groups && !top_groups) {
    return;
  }
  const std::vector<std::string> options{"moe-router-num-groups", "moe-router-group-topk"};
  if (!model.has_experts()) {
    throw InputError("node-limited routing needs experts, and {} has none; leave out --{}",
                     printable(model.name), groups ? options.front() : options.back())
        .about(options);
  }
  Experts& experts = model.experts;
  Balancing& balancing = experts.balancing;
  if (balancing.groups == 1 && (!groups || (*groups > 1 && !top_groups))) {
    throw InputError("--moe-router-num-groups and --moe-router-group-topk go together; give both")
        .about(options);
  }
  balancing.groups = groups.value_or(balancing.groups);
  balancing.top_groups = top_groups.value_or(balancing.groups == 1 ? 1 : balancing.top_groups);
  if (balancing.top_groups > balancing.groups ||
      experts.count / balancing.groups * balancing.top_groups < experts.top_k) {
    throw InputError(
        "a token cannot choose {} of the {} in {} of {}; change --moe-router-num-groups or "
        "--moe-router-group-topk",
        experts.top_k, counted(experts.count, "expert"), balancing.top_groups,
        counted(balancing.groups, "group"))
        .about(options);
  }
}

std::vector<Option> job_options() {
  using enum OptionKind;
  std::vector<Option> options{
      {"model", value, "MODEL",
       "A config.json, its folder, a name from `planner models`, or that model's name on Hugging Face"},
      {"set", repeated, "KEY=VALUE", "Change a key of the model's config; may be repeated"},
      {"seq-length", value, "N",
       "Tokens in a sample, such as 8192 or 128k, where k is 1,024 (default: the model's context, up to "
       "4096)"},
      {"global-batch-size", value, "N", "Samples in one optimizer step, such as 512 or 2k"},
      {"gpus", value, "N", "Devices in the job"},
      {"gpus-per-node", value, "N", "Devices in each node"}};
  append_range(options, layout_options());
  append_range(options, setting_options());
  append_range(options, training_method_options());
  append_range(options, fine_tuning_options());
  append_range(options, pytorch_options());
  append_range(options, image_options());
  return options;
}

JobRequest read_job_request(const Arguments& arguments, const ModelLoader& load) {
  constexpr int64_t most_mtp_layers = 64;
  JobRequest request{
      .sequence = arguments.count("seq-length"),
      .global_batch = arguments.count("global-batch-size", largest_batch, false),
      .precision = read_precision(arguments),
      .devices = arguments.integer("gpus", 1, most_devices),
      .devices_per_node = arguments.integer("gpus-per-node", 1, most_devices),
      .layouts = read_layout_space(arguments),
      .mtp_layers = arguments.integer("mtp-num-layers", 0, most_mtp_layers).value_or(0),
      .routing_imbalance = static_cast<float>(arguments.number("routing-imbalance", 1, 1 << 16).value_or(1)),
      .fp8_recipe = read_fp8_recipe(arguments),
      .capacity = read_expert_capacity(arguments),
      .keeps_default_switches = arguments.choice("switches", {"expert", "default"}) == "default"};
  if (const auto model = arguments.text("model")) {
    request.model = load(*model, arguments.texts("set"));
  } else if (arguments.has("set")) {
    throw InputError("--set changes a model's config; name the model with --model").about({"model", "set"});
  }
  read_model_changes(arguments, request.model);
  read_state_types(arguments, request);
  if (const auto backend =
          arguments.choice("attention-backend", {"fused", "flash", "unfused", "local", "auto"});
      backend && *backend != "auto") {
    request.fused_attention = *backend == "fused" || *backend == "flash";
  }
  const bool uses_te_loss = arguments.choice("cross-entropy-fusion-impl", {"native", "te"}) == "te";
  const std::optional<bool> fuses_loss = arguments.toggle("cross-entropy-loss-fusion");
  request.has_given_loss = fuses_loss.has_value();
  if (fuses_loss.value_or(false)) {
    request.loss = uses_te_loss ? LossKernel::transformer_engine : LossKernel::native_fusion;
  }
  read_fine_tuning(arguments, request);
  read_pytorch_options(arguments, request);
  return request;
}

}  // namespace plumbline::inline workload
