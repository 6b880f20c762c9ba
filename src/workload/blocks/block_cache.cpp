#include "workload/blocks/block_cache.hpp"

#include <algorithm>
#include <set>

#include "core/counts.hpp"
#include "workload/blocks/blocks.hpp"
#include "workload/blocks/offload.hpp"
#include "workload/engine.hpp"

namespace plumbline::inline workload {
namespace {

Block describe_block(const Architecture& model, const BlockKey& key) {
  switch (key.kind) {
    case BlockKind::embedding: return embedding_block(model, key.shape);
    case BlockKind::layer: return layer_block(model, key.shape);
    case BlockKind::mtp: return mtp_block(model, key.shape);
    case BlockKind::head: break;
  }
  return head_block(model, key.shape);
}

/// The shape of the weight whose gradient the operation accumulates, or of one expert's, and the GEMM's type.
std::pair<std::pair<int64_t, int64_t>, DataType> matrix_of(const Operation& weight_gradient) {
  const auto& kernel = std::get<Kernel>(weight_gradient.work);
  const auto* grouped = std::get_if<GroupedGemm>(&kernel);
  const Gemm gemm = grouped != nullptr ? group_gemm(*grouped, 0, 0, 1).gemm : std::get<Gemm>(kernel);
  return {{gemm.m, gemm.n}, gemm.type};
}

/// A Newton-Schulz step on an m x n matrix X, with m <= n, multiplies X by its transpose, squares the result
/// and applies that to X.
int64_t newton_schulz_mflops(std::pair<int64_t, int64_t> shape, int64_t elements) {
  const auto [m, n] = std::minmax(shape.first, shape.second);
  return checked_product({elements / (m * n), m * m / 1000, 4 * n + 2 * m}) / 1000;
}

/// The rows that the busiest rank's experts work on, over the mean.
float expert_load(const Job& job, const Stage& stage) {
  const float routed = stage.ep > 1 ? job.routing_imbalance : 1;
  const auto& [factor, is_padded] = job.capacity;
  if (factor == 0) {
    return routed;
  }
  return is_padded ? factor : std::min(routed, factor);
}

Autocast autocast_of(const Job& job, const Layout& layout) {
  const Engine* engine = job.library->engine;
  if (engine == nullptr || !engine->autocasts || layout.sharding != Sharding::none ||
      job.tensor_type() == DataType::fp32) {
    return Autocast::none;
  }
  return job.fp32_weights             ? Autocast::whole
         : job.fine_tuning.has_lora() ? Autocast::adapters
                                      : Autocast::none;
}

std::vector<BackwardMoment> backward_moments_of(const CountedBlock& block) {
  const Lifetimes lifetimes = lifetimes_of(block);
  std::vector<BackwardMoment> moments;
  std::set<TensorId> made;
  BackwardMoment now{block.memory.kept_bytes +
                     (block.output_gradient ? block.tensors[*block.output_gradient].bytes() : 0)};
  for (size_t index = 0; index < block.backward.size(); ++index) {
    now.new_gradients = 0;
    for (const TensorId id : block.backward[index].tensors) {
      const Tensor& tensor = block.tensors[id];
      if (tensor.role == Role::parameter_gradient && !tensor.is_frozen && made.insert(id).second) {
        now.new_gradients += tensor.elements();
      }
    }
    now.gradients += now.new_gradients;
    for (const TensorId id : lifetimes.backward[index].created) {
      now.activation_bytes += block.tensors[id].bytes();
    }
    moments.push_back(now);
    for (const TensorId id : lifetimes.backward[index].released) {
      now.activation_bytes -= block.tensors[id].bytes();
    }
  }
  return moments;
}

void count_frozen(const Tensor& tensor, ParameterCounts& counts) {
  const bool is_expert = tensor.module == Module::experts;
  counts.frozen = checked_sum({counts.frozen, tensor.elements()});
  counts.frozen_expert += is_expert ? tensor.elements() : 0;
  counts.frozen_embedding += tensor.name == embedding_weight_name ? tensor.elements() : 0;
  (is_expert ? counts.narrow_frozen_expert : counts.narrow_frozen_dense) +=
      tensor.is_narrow ? tensor.elements() : 0;
}

void offload(CountedBlock& block) {
  if (block.key.is_offloaded) {
    block.offloaded = kept_tensors(block);
  } else if (block.key.offloaded_modules.any()) {
    block.offloaded = offloaded_tensors(block, block.key.shape.layer, block.key.offloaded_modules);
  }
  for (const TensorId id : block.offloaded) {
    block.offloaded_bytes += block.tensors[id].bytes();
  }
  block.memory.kept_bytes -= block.offloaded_bytes;
  // Copies are in flight beside the layer that runs: the last one's on the way out, or the next one's back.
  block.memory.forward_peak_bytes += block.offloaded_bytes;
  block.memory.backward_peak_bytes += block.offloaded_bytes;
}

}  // namespace

ParameterCounts count_parameters(const Block& block, std::optional<Module> module) {
  ParameterCounts counts;
  std::set<std::string> names;
  for (const Tensor& tensor : block.tensors) {
    if (tensor.role != Role::parameter || module.value_or(tensor.module) != tensor.module ||
        !names.insert(tensor.name).second) {
      continue;
    }
    if (tensor.is_frozen) {
      count_frozen(tensor, counts);
      continue;
    }
    const bool is_expert = tensor.module == Module::experts;
    int64_t& count = is_expert ? counts.expert : counts.dense;
    count = checked_sum({count, tensor.elements()});
    counts.replicated += !is_expert && tensor.shard.parts == 1 ? tensor.elements() : 0;
    counts.shared_by_heads += tensor.is_shared_by_heads ? tensor.elements() : 0;
    counts.embedding += tensor.name == embedding_weight_name ? tensor.elements() : 0;
  }
  for (const Operation& operation : block.backward) {
    const Tensor& tensor = block.tensors[operation.tensors.back()];
    if (!operation.is_weight_gradient || tensor.module == Module::head ||
        module.value_or(tensor.module) != tensor.module) {
      continue;
    }
    const bool is_expert = tensor.module == Module::experts;
    const auto [shape, type] = matrix_of(operation);
    (is_expert ? counts.fp8_expert : counts.fp8_dense) += type == DataType::fp8 ? tensor.elements() : 0;
    (is_expert ? counts.matrix_expert : counts.matrix_dense) += tensor.elements();
    (is_expert ? counts.muon_expert_mflops : counts.muon_dense_mflops) +=
        newton_schulz_mflops(shape, tensor.elements());
  }
  return counts;
}

BlockKey block_key(BlockKind kind, const Job& job, const Layout& layout, const Stage& stage,
                   const LayerSpec& layer, bool full_recompute) {
  BlockShape shape{.precision = job.tensor_type(),
                   .micro_batch = layout.micro_batch,
                   .sequence = job.sequence,
                   .tp = stage.tp,
                   .sequence_parallel = stage.sequence_parallel,
                   .library = job.library,
                   .gemms = job.precision != job.tensor_type() ? std::optional(job.precision) : std::nullopt,
                   .cp = stage.cp,
                   .graphs = {.full_iteration = layout.tuning.graphs.full_iteration},
                   .fine_tuning = job.fine_tuning,
                   .kernels = job.kernels,
                   .autocast = autocast_of(job, layout)};
  if (kind == BlockKind::head) {
    shape.loss = job.loss;
    shape.loss_chunks = job.loss_chunks;
    shape.mtp_layers = job.mtp_layers;
  }
  if (const VisionTower& tower = job.model.vision; kind == BlockKind::embedding && tower.has_images()) {
    shape.recomputes_tower = !tower.is_frozen && stage.recompute.is_uniform();
  }
  if (kind == BlockKind::embedding || kind == BlockKind::head) {
    return {kind, shape};
  }
  shape.fused_attention = job.fused_attention;
  shape.layer = layer;
  shape.document_length = job.document_length;
  shape.fp8_recipe = job.fp8_recipe;
  shape.graphs = layout.tuning.graphs;
  shape.context_exchange = stage.cp > 1 ? layout.context_exchange : ContextExchange::ring;
  shape.overlap_tensor_parallel = layout.overlaps.tensor_parallel && stage.sequence_parallel;
  RecomputeModules& modules = shape.recompute;
  if (stage.recompute.granularity == RecomputeGranularity::selective) {
    modules = stage.recompute.modules;
    const Engine* engine = job.library->engine;
    modules.layernorm =
        modules.layernorm || (engine != nullptr && engine->recomputes_norms && !modules.per_op);
  }
  if (layer.mixer != &delta_net_mixer()) {
    modules.gdn = modules.gdn_norm_out = false;
  }
  if (layer.has_experts()) {
    shape.ep = stage.ep;
    shape.etp = stage.etp;
    shape.routing_imbalance = expert_load(job, stage);
    shape.pads_experts = job.capacity.factor > 0 && job.capacity.is_padded;
    if (stage.ep * stage.etp > 1) {
      shape.dispatcher = layout.tuning.dispatcher;
      shape.overlap_expert_exchange = layout.overlaps.expert_exchange;
      shape.delays_expert_weight_gradients = layout.overlaps.delayed_weight_gradients;
      shape.overlap_shared_expert = layout.overlaps.shared_expert;
    }
    modules.mlp = false;
  } else {
    modules.moe = modules.moe_act = modules.shared_experts = false;
  }
  return {.kind = kind,
          .shape = shape,
          .full_recompute = full_recompute && !layer.is_frozen,
          .offloaded_modules = layout.tuning.offloaded_modules};
}

void ParameterCounts::add(const ParameterCounts& block, int64_t repeats) {
  const auto add_repeats = [&](int64_t& count, int64_t each) {
    count = checked_sum({count, checked_product({each, repeats})});
  };
  add_repeats(dense, block.dense - block.embedding);
  add_repeats(expert, block.expert);
  add_repeats(frozen, block.frozen - block.frozen_embedding);
  frozen = checked_sum({frozen, frozen_embedding == 0 ? block.frozen_embedding : 0});
  frozen_embedding = std::max(frozen_embedding, block.frozen_embedding);
  frozen_expert += block.frozen_expert * repeats;
  narrow_frozen_dense += block.narrow_frozen_dense * repeats;
  narrow_frozen_expert += block.narrow_frozen_expert * repeats;
  dense = checked_sum({dense, embedding == 0 ? block.embedding : 0});
  embedding = std::max(embedding, block.embedding);
  replicated += block.replicated * repeats;
  shared_by_heads += block.shared_by_heads * repeats;
  fp8_dense += block.fp8_dense * repeats;
  fp8_expert += block.fp8_expert * repeats;
  matrix_dense += block.matrix_dense * repeats;
  matrix_expert += block.matrix_expert * repeats;
  add_repeats(muon_dense_mflops, block.muon_dense_mflops);
  add_repeats(muon_expert_mflops, block.muon_expert_mflops);
}

const std::shared_ptr<const CountedBlock>& BlockCache::block(const BlockKey& key) {
  if (const auto known = blocks_.find(key); known != blocks_.end()) {
    return known->second;
  }
  CountedBlock counted{describe_block(model_, key), key, blocks_.size()};
  counted.parameters = count_parameters(counted);
  for (const Operation& operation : counted.backward) {
    if (operation.is_weight_gradient) {
      counted.matrix_shapes.push_back(matrix_of(operation).first);
    }
  }
  const Engine* engine = key.shape.library->engine;
  if (engine != nullptr) {
    engine->adapt_block(counted, model_, key);
  }
  counted.memory = block_memory(counted);
  counted.rebuilt_bytes = counted.memory.kept_bytes;
  const bool is_repeated = (key.full_recompute || key.shape.recompute.per_op) && !counted.backward.empty();
  if (is_repeated && engine != nullptr) {
    engine->checkpoint(counted, key);
  } else if (is_repeated) {
    repeat_forward(counted, 0, counted.forward.size(), 0);
  }
  if (key.delays_weight_gradients) {
    delay_weight_gradients(counted);
  }
  if (is_repeated || key.delays_weight_gradients) {
    counted.memory = block_memory(counted);
  }
  offload(counted);
  if (engine != nullptr) {
    counted.backward_moments = backward_moments_of(counted);
  }
  return blocks_[key] = std::make_shared<CountedBlock>(std::move(counted));
}

}  // namespace plumbline::inline workload
