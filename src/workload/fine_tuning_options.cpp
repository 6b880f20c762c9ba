// The parts of job_options() that say what is trained, and that set an Engine.

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/job_options.hpp"

namespace plumbline::inline workload {
namespace {

std::vector<std::string> freezable_names() {
  return transformed(frozen_module_names(), [](const auto& module) { return std::string(module.name); });
}

void read_loss_option(const Arguments& arguments, JobRequest& request) {
  constexpr int64_t most_chunks = 1024;
  request.engine.loss_chunks = arguments.integer("loss-chunks", 1, most_chunks).value_or(0);
  std::optional<std::string> name = arguments.choice("loss", {"plain", "chunked", "liger", "compiled"});
  if (request.engine.loss_chunks > 0 && name.value_or("chunked") != "chunked") {
    throw InputError("--loss-chunks contradicts --loss {}; keep one", *name).about({"loss", "loss-chunks"});
  }
  if (!name && (request.engine.loss_chunks > 0 || arguments.has("liger"))) {
    name = request.engine.loss_chunks > 0 ? "chunked" : "liger";
  }
  if (!name) {
    return;
  }
  if (request.loss != LossKernel::unfused) {
    throw InputError("--cross-entropy-loss-fusion is Megatron-LM's, and contradicts the {} loss; keep one",
                     *name)
        .about({"loss", "cross-entropy-loss-fusion"});
  }
  request.has_given_loss = true;
  request.loss = name == "plain"     ? LossKernel::unfused
                 : name == "chunked" ? LossKernel::chunked
                 : name == "liger"   ? LossKernel::liger
                                     : LossKernel::compiled;
}

ZeroBuckets read_zero_buckets(const Arguments& arguments) {
  constexpr double most_elements = 1e13;
  ZeroBuckets buckets;
  const auto read = [&](const char* name, int64_t& elements, double least) {
    elements = static_cast<int64_t>(
        arguments.number(name, least, most_elements).value_or(static_cast<double>(elements)));
  };
  read("zero-reduce-bucket-size", buckets.reduce, 1);
  read("zero-prefetch-bucket-size", buckets.prefetch, 1);
  read("zero-max-reuse-distance", buckets.reuse_distance, 0);
  read("zero-sub-group-size", buckets.sub_group, 1);
  return buckets;
}

}  // namespace

std::vector<Option> fine_tuning_options() {
  using enum OptionKind;
  return {
      {"lora-rank", value, "N", "Train only LoRA adapters of this rank"},
      {"lora-targets", list, "NAME",
       "The linear layers that get adapters, by the framework's names, such as q_proj,v_proj (default: "
       "all-linear)"},
      {"lora-dropout", value, "RATE", "Dropout rate of an adapter's input (default: 0)"},
      {"lora-modules-to-save", list, "embedding|head", "Also train a copy of these, beside the adapters"},
      {"qlora", flag, "", "Store the frozen linear layers in 4 bits (NF4, with double quantisation)"},
      {"freeze", list, "NAME", "Do not train these: " + join(freezable_names(), ", ")},
      {"freeze-layers", value, "N", "Do not train the embedding and the first N layers"},
      {"document-length", value, "N",
       "Samples are packed from documents of this mean length, which do not attend to each other"},
  };
}

void read_fine_tuning(const Arguments& arguments, JobRequest& request) {
  constexpr int64_t highest_rank = 1 << 16;
  constexpr double highest_rate = 0.99;
  const std::vector<std::string> saved = arguments.choices("lora-modules-to-save", {"embedding", "head"});
  request.fine_tuning = {
      .lora_rank = arguments.integer("lora-rank", 1, highest_rank).value_or(0),
      .lora_dropout = static_cast<float>(arguments.number("lora-dropout", 0, highest_rate).value_or(0)),
      .saves_embedding = contains(saved, "embedding"),
      .saves_head = contains(saved, "head"),
      .is_quantised = arguments.has("qlora")};
  const std::vector<std::string> frozen = arguments.choices("freeze", freezable_names());
  for (const auto& [name, is_frozen] : frozen_module_names()) {
    request.fine_tuning.frozen.*is_frozen = contains(frozen, name);
  }
  request.lora_targets = split(join(arguments.texts("lora-targets"), ","), ',');
  if (arguments.has("lora-targets") && (!request.fine_tuning.has_lora() || request.lora_targets.empty())) {
    throw InputError("--lora-targets needs a name, and --lora-rank; give both, or leave it out")
        .about({"lora-targets", "lora-rank"});
  }
  request.frozen_layers = arguments.integer("freeze-layers", 0, most_layers).value_or(0);
  request.document_length = arguments.count("document-length").value_or(0);
}

std::vector<Option> pytorch_options() {
  using enum OptionKind;
  return {
      {"weights-dtype", value, "fp32|bf16|fp16",
       "Outside Megatron-LM, the type that weights are stored in: fp32 is mixed precision, and bf16 is pure "
       "bf16 (default: fp32, or 16 bits for weights that PEFT freezes)"},
      {"loss", value, "NAME",
       "Outside Megatron-LM, the cross-entropy: plain, on all logits; chunked, as in torchtitan and TRL; "
       "liger; or compiled, in torchtitan 0.2"},
      {"loss-chunks", value, "N", "The chunks of torchtitan's chunked loss (default: 8)"},
      {"compile", flag, "",
       "Fuse norms and activations with torch.compile, and but for torchtitan 0.2 the loss (default in "
       "torchtitan)"},
      {"no-compile", flag, "", "Run PyTorch's eager kernels (default in Transformers)"},
      {"liger", flag, "", "Use Liger's kernels in the layers, and its loss unless --loss is given"},
      {"offload-weights", flag, "", "Keep ZeRO-3's weights in host memory, and the optimizer too"},
      {"defer-grad-reduce", flag, "",
       "FSDP keeps whole gradients until the last micro-batch (default in Transformers' Trainer)"},
      {"no-defer-grad-reduce", flag, "",
       "FSDP reduces the gradients of every micro-batch (default in plans)"},
      {"zero-reduce-bucket-size", value, "N", "DeepSpeed's reduce_bucket_size (default: auto)"},
      {"zero-prefetch-bucket-size", value, "N", "DeepSpeed's stage3_prefetch_bucket_size (default: auto)"},
      {"zero-max-reuse-distance", value, "N", "DeepSpeed's stage3_max_reuse_distance (default: 1e9)"},
      {"zero-sub-group-size", value, "N", "DeepSpeed's sub_group_size (default: 1e9)"},
  };
}

void read_pytorch_options(const Arguments& arguments, JobRequest& request) {
  EngineRequest& engine = request.engine;
  if (const auto type = arguments.choice("weights-dtype", {"fp32", "bf16", "fp16"})) {
    engine.fp32_weights = type == "fp32";
  }
  const std::optional<bool> compiles = arguments.toggle("compile");
  if (arguments.has("liger") && compiles == true) {
    throw InputError("--liger and --compile both replace the layers' kernels; keep one")
        .about({"liger", "compile"});
  }
  if (arguments.has("liger")) {
    engine.kernels = LayerKernels::liger;
  } else if (compiles) {
    engine.kernels = *compiles ? LayerKernels::compiled : LayerKernels::eager;
  }
  engine.offloads_weights = arguments.has("offload-weights");
  engine.defers_reduction = arguments.toggle("defer-grad-reduce");
  engine.buckets = read_zero_buckets(arguments);
  read_loss_option(arguments, request);
}

}  // namespace plumbline::inline workload
