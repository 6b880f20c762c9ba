#include "workload/job.hpp"

#include <array>

#include "core/error.hpp"
#include "core/ranges.hpp"
#include "core/text.hpp"
#include "workload/architecture/layer_spec.hpp"

namespace plumbline::inline workload {
namespace {

std::optional<std::string> check_native_job(const Job& job) {
  const char* lacking = job.fp8_recipe == Fp8Recipe::nvfp4          ? "--dtype nvfp4"
                        : job.optimizer_kind == OptimizerKind::muon ? "--optimizer muon"
                        : job.optimizer_offload > 0                 ? "--optimizer-offload-fraction"
                        : job.capacity.factor > 0                   ? "--moe-expert-capacity-factor"
                                                                    : nullptr;
  if (lacking == nullptr || job.library != &native_layers) {
    return std::nullopt;
  }
  return fmt::format(
      "Plumbline's own layers have no {}; leave it out, or plan for GPUs under --framework megatron",
      lacking);
}

std::optional<std::string> check_engine_switches(const Job& job) {
  const char* lacking = job.fine_tuning.is_quantised                    ? "--qlora"
                        : job.fp32_weights                              ? "--weights-dtype"
                        : job.loss >= LossKernel::chunked               ? "--loss but plain"
                        : job.kernels != LayerKernels::fused            ? "--liger"
                        : job.offloads_weights                          ? "--offload-weights"
                        : job.defers_reduction                          ? "--defer-grad-reduce"
                        : job.buckets != ZeroBuckets()                  ? "buckets of DeepSpeed"
                        : job.optimizer_kind == OptimizerKind::adam8bit ? "--optimizer adam8bit"
                                                                        : nullptr;
  if (lacking == nullptr || job.library->engine != nullptr) {
    return std::nullopt;
  }
  return fmt::format(
      "{} has no {}; leave it out, or plan for GPUs under --framework transformers, deepspeed or torchtitan",
      job.library->name, lacking);
}

std::optional<std::string> check_fine_tuning(const Job& job) {
  const FineTuning& tuning = job.fine_tuning;
  const char* needs_lora = tuning.is_quantised                           ? "--qlora"
                           : tuning.lora_dropout > 0                     ? "--lora-dropout"
                           : tuning.saves_embedding || tuning.saves_head ? "--lora-modules-to-save"
                                                                         : nullptr;
  if (needs_lora != nullptr && !tuning.has_lora()) {
    return fmt::format("{} needs LoRA; add --lora-rank 16, or leave it out", needs_lora);
  }
  if (tuning.has_lora() && tuning.frozen != FrozenModules()) {
    return "LoRA freezes every weight of the model already; leave out --freeze";
  }
  if (tuning.saves_embedding && !job.model.frozen_layers.empty()) {
    return "no gradient passes through frozen layers to the embedding; leave out --freeze-layers, or do not "
           "save the embedding";
  }
  if (job.document_length > 0 && !job.fused_attention) {
    return "only fused attention skips the other documents of a packed sample; use --attention-backend "
           "fused, "
           "or leave out --document-length";
  }
  return std::nullopt;
}

std::optional<std::string> check_optimizer_choice(const Job& job) {
  if (job.optimizer_kind == OptimizerKind::muon && job.optimizer.precision_aware) {
    return fmt::format(
        "{} is only for Adam; leave it out, or use --optimizer adam",
        job.optimizer_offload > 0 ? "offloading the optimizer" : "--use-precision-aware-optimizer");
  }
  if (job.optimizer_kind == OptimizerKind::muon && job.precision == DataType::fp16) {
    return "Muon does not work with fp16's loss scaling; use --dtype bf16, or --optimizer adam";
  }
  if (job.optimizer_offload > 0 && !job.optimizer.precision_aware && job.library->engine == nullptr) {
    return "offloading the optimizer needs --use-precision-aware-optimizer; add that, or leave it out";
  }
  if (job.optimizer_offload > 0 && job.fp8_weights && job.fp8_recipe != Fp8Recipe::delayed) {
    return "an offloaded optimizer works with --fp8-param-gather only under --fp8-recipe delayed; use "
           "--no-fp8-param-gather";
  }
  return std::nullopt;
}

}  // namespace

std::string_view to_string(Fp8Recipe recipe) {
  constexpr std::array names{"delayed", "tensorwise", "blockwise", "mxfp8", "nvfp4"};
  return names.at(static_cast<size_t>(recipe));
}

std::string_view to_string(OptimizerKind kind) {
  constexpr std::array names{"adam", "muon", "adam8bit"};
  return names.at(static_cast<size_t>(kind));
}

std::optional<std::string> find_missing_mixer(const Job& job) {
  for (const MixerLayers& use : job.model.other_mixers) {
    if (job.library != &native_layers && !contains(use.mixer->libraries, job.library->name)) {
      return fmt::format("{} has {} layers, which cannot be planned under {}; use --framework plumbline",
                         printable(job.model.name), use.mixer->name, job.library->name);
    }
  }
  return std::nullopt;
}

std::optional<std::string> find_violation(const Job& job) {
  if (job.sequence > job.model.max_positions) {
    return fmt::format(
        "a sequence of {0} is longer than the {1} positions of {2}; use --seq-length {1} or less, or "
        "lengthen the model with --set max_position_embeddings={0}",
        job.sequence, job.model.max_positions, job.model.name);
  }
  if (const Experts& experts = job.model.experts; experts.count % experts.balancing.groups != 0) {
    return fmt::format("group-limited routing cannot share {} equally among {} groups; change either count",
                       counted(experts.count, "expert"), experts.balancing.groups);
  }
  if (!job.optimizer.precision_aware && job.optimizer != OptimizerPrecision()) {
    return "optimizer state in types other than fp32 needs --use-precision-aware-optimizer";
  }
  if (job.fp8_weights && job.precision != DataType::fp8) {
    return "--fp8-param-gather needs fp8; add --dtype fp8, or leave it out";
  }
  if (job.mtp_layers > 0 && !job.model.rotary) {
    return "multi-token prediction does not work with learned positions; leave out --mtp-num-layers";
  }
  if (job.capacity.is_padded && job.capacity.factor <= 0) {
    return "--moe-pad-expert-input-to-capacity needs a capacity; add --moe-expert-capacity-factor 1, or "
           "leave it out";
  }
  for (const auto check :
       {check_native_job, check_engine_switches, check_fine_tuning, check_optimizer_choice}) {
    if (auto violation = check(job)) {
      return violation;
    }
  }
  if (auto missing = find_missing_mixer(job)) {
    return missing;
  }
  return job.library->find_job_violation != nullptr ? job.library->find_job_violation(job) : std::nullopt;
}

std::vector<std::string> job_rule_options() {
  return {"fp8-param-gather",
          "mtp-num-layers",
          "seq-length",
          "dtype",
          "use-precision-aware-optimizer",
          "optimizer",
          "optimizer-offload-fraction",
          "moe-expert-capacity-factor",
          "qlora",
          "lora-rank",
          "loss",
          "offload-weights",
          "document-length"};
}

void check_job(const Job& job) {
  if (const auto violation = find_violation(job)) {
    throw InputError("{}", *violation).about(job_rule_options());
  }
}

}  // namespace plumbline::inline workload
