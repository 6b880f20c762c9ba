#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "workload/architecture/architecture.hpp"
#include "workload/fine_tuning.hpp"
#include "workload/layer_library.hpp"

namespace plumbline::inline workload {

/// The first three are Megatron-LM's forms of cross-entropy, which at their peak hold 6, 10 and 2 bytes for
/// each 16-bit logit. Of the rest, only `compiled` holds all logits.
enum class LossKernel { unfused, native_fusion, transformer_engine, chunked, liger, compiled };

/// What runs a layer's norms, activation functions and rotary positions. Only an Engine has the last three.
enum class LayerKernels { fused, eager, compiled, liger };

/// DeepSpeed's sizes, in elements. A bucket of 0 follows the model, as `auto` does under Transformers.
struct ZeroBuckets {
  int64_t reduce = 0;
  int64_t prefetch = 0;
  /// ZeRO-3 keeps a weight gathered if it is needed again within so many parameters.
  int64_t reuse_distance = 1'000'000'000;
  /// ZeRO-3 updates so many parameters at a time.
  int64_t sub_group = 1'000'000'000;

  bool operator==(const ZeroBuckets&) const = default;
};

/// How Transformer Engine scales fp8 tensors: by earlier steps' maxima, by each tensor's own, or for each
/// block of 128 or of 32 values. NVFP4 narrows the same tensors further, to 4 bits in blocks of 16.
enum class Fp8Recipe { delayed, tensorwise, blockwise, mxfp8, nvfp4 };

/// Megatron-LM's names, which are those above.
std::string_view to_string(Fp8Recipe recipe);

/// The bytes of so many NVFP4 values: four bits each, and one byte of scale for 16.
constexpr int64_t nvfp4_bytes(int64_t values) { return (values * 9 + 15) / 16; }

/// Adam's state. The types can be other than fp32 only if it is precision-aware.
struct OptimizerPrecision {
  /// The optimizer reads 16-bit gradients directly, and stores only the master weight's bits that its bf16
  /// copy lacks.
  bool precision_aware = false;
  DataType master = DataType::fp32;
  DataType first_moment = DataType::fp32;
  DataType second_moment = DataType::fp32;

  bool operator==(const OptimizerPrecision&) const = default;
};

/// Muon orthogonalises the momentum of the layers' matrices, and leaves the other parameters to Adam.
enum class OptimizerKind { adam, muon, adam8bit };

/// The names are those above.
std::string_view to_string(OptimizerKind kind);

/// The limit on the tokens that one expert takes from one rank. The rest are dropped.
struct ExpertCapacity {
  /// The limit over an even share, or 0 for no limit.
  float factor = 0;
  /// Every expert's input is padded to the limit, so all shapes are known beforehand.
  bool is_padded = false;

  auto operator<=>(const ExpertCapacity&) const = default;
};

/// What is to be trained, before any choice of layout.
struct Job {
  Architecture model;
  int64_t sequence = 0;
  int64_t global_batch = 0;
  /// The type of weights and activations. With fp8, the layers' GEMMs use fp8 and the rest bf16. With tf32,
  /// all GEMMs use tf32 and the rest fp32.
  DataType precision = DataType::fp32;
  bool fused_attention = true;
  const LayerLibrary* library = &native_layers;
  /// Gradients of parameters are summed in the weights' 16-bit type, and not in fp32.
  bool half_gradients = false;
  /// The weights of fp8 GEMMs are stored only in fp8, with no bf16 copy.
  bool fp8_weights = false;
  OptimizerPrecision optimizer;
  LossKernel loss = LossKernel::unfused;
  /// Layers of multi-token prediction, each as `mtp_layer_spec` gives it.
  int64_t mtp_layers = 0;
  /// The tokens that the busiest expert-parallel rank receives, over the mean.
  float routing_imbalance = 1;
  /// A job that is not in fp8 keeps the default.
  Fp8Recipe fp8_recipe = Fp8Recipe::delayed;
  OptimizerKind optimizer_kind = OptimizerKind::adam;
  /// The share of the optimizer's state that lives in host memory, where the CPU updates it.
  float optimizer_offload = 0;
  ExpertCapacity capacity;
  FineTuning fine_tuning;
  /// A sample is packed from documents of this many tokens, which do not attend to each other. With 0 it is
  /// one.
  int64_t document_length = 0;

  // The rest is for a library with an Engine.

  /// The weights are stored in fp32, and cast for each pass. Otherwise all state has the tensors' type.
  bool fp32_weights = false;
  LayerKernels kernels = LayerKernels::fused;
  /// torchtitan's chunked loss takes the tokens in this many parts.
  int64_t loss_chunks = 0;
  /// The weights' shards live in host memory too.
  bool offloads_weights = false;
  /// FSDP2 keeps whole gradients, and reduces them only after the last micro-batch.
  bool defers_reduction = false;
  ZeroBuckets buckets;

  bool is_fine_tuning() const { return fine_tuning != FineTuning() || !model.frozen_layers.empty(); }
  DataType tensor_type() const { return gemm_type(precision); }
  DataType gradient_type() const { return half_gradients ? tensor_type() : DataType::fp32; }

  bool operator==(const Job&) const = default;
};

/// Names a mixer of the model that the job's layer library lacks, with what to do.
std::optional<std::string> find_missing_mixer(const Job& job);
/// Says why no layout can run the job, if that is so.
std::optional<std::string> find_violation(const Job& job);
/// Lists the options that `find_violation` checks.
std::vector<std::string> job_rule_options();
/// Throws InputError if `find_violation` finds a reason.
void check_job(const Job& job);

}  // namespace plumbline::inline workload
