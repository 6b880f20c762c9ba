#pragma once

#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "workload/architecture/layer_spec.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline::inline workload {

/// Which of a layer's weights are in fp32, and are cast to 16 bits by each linear layer that uses them.
enum class Autocast { none, adapters, whole };

/// One micro-batch on one rank of a stage. With the model, it is all that a block depends on.
struct BlockShape {
  /// The type of weights and activations.
  DataType precision = DataType::fp32;
  int64_t micro_batch = 1;
  int64_t sequence = 1;
  int64_t tp = 1;
  bool sequence_parallel = false;
  bool fused_attention = true;
  LayerSpec layer;
  /// The busiest expert's tokens divided by the mean. Only benchmarks of the grouped GEMMs set it.
  float expert_imbalance = 1;
  const LayerLibrary* library = &native_layers;
  /// This is fp8 or tf32 if GEMMs do not use `precision`.
  std::optional<DataType> gemms;
  int64_t cp = 1;
  ContextExchange context_exchange = ContextExchange::ring;
  int64_t ep = 1;
  /// A value of 0 means that ETP equals TP.
  int64_t etp = 0;
  float routing_imbalance = 1;
  bool overlap_tensor_parallel = false;
  RecomputeModules recompute;
  /// Only the head uses `loss` and `mtp_layers`.
  LossKernel loss = LossKernel::unfused;
  int64_t mtp_layers = 0;
  Fp8Recipe fp8_recipe = Fp8Recipe::delayed;
  /// Every expert's input is padded, so `routing_imbalance` is the capacity factor, whatever the routing.
  bool pads_experts = false;
  Dispatcher dispatcher = Dispatcher::all_to_all;
  GraphScopes graphs;
  /// As in Overlaps.
  bool overlap_expert_exchange = false;
  bool delays_expert_weight_gradients = false;
  bool overlap_shared_expert = false;
  /// Each layer of a vision tower that is trained keeps only its input.
  bool recomputes_tower = false;
  FineTuning fine_tuning;
  int64_t document_length = 0;
  LayerKernels kernels = LayerKernels::fused;
  Autocast autocast = Autocast::none;
  int64_t loss_chunks = 0;

  int64_t own_sequence() const { return sequence / cp; }
  int64_t tokens() const { return micro_batch * own_sequence(); }
  int64_t expert_tp() const { return etp > 0 ? etp : tp; }
  DataType gemm_type() const { return gemms.value_or(precision); }
  /// The type of the GEMMs that never run in fp8.
  DataType wide_gemm_type() const { return gemms == DataType::fp8 ? precision : gemm_type(); }
  /// A graph of the whole step needs Transformer Engine's grouped MLP, which the device launches. In MXFP8
  /// its GEMMs also apply the activation function and quantise their results.
  bool fuses_experts() const { return graphs.full_iteration && fp8_recipe == Fp8Recipe::mxfp8; }
  /// Returns the size of a group that works on one micro-batch.
  int64_t ranks(Group group) const;

  auto operator<=>(const BlockShape&) const = default;
};

/// Describes a collective, apart from its size.
struct Communication {
  CollectiveKind kind = CollectiveKind::all_reduce;
  Group group = Group::tensor;
  Overlap overlap = Overlap::none;
  Reduction reduction = Reduction::sum;
};

/// Which tensors a recomputed part frees: only its intermediate ones, or its output too.
enum class Dropped { inside, output_too };

/// An operand of a backward kernel: a tensor, or with `gradient_of` its gradient.
struct BackwardOperand {
  /// It is implicit, so that operands can be listed as plain tensors.
  BackwardOperand(TensorId id, bool wants_gradient = false) : tensor(id), is_gradient(wants_gradient) {}

  TensorId tensor;
  bool is_gradient;
};

inline BackwardOperand gradient_of(TensorId tensor) { return {tensor, true}; }

/// Writes a block as its forward pass. Each module adds its forward operations, and leaves a step that adds
/// its backward ones; `finish` takes those steps in reverse.
class BlockBuilder {
 public:
  BlockBuilder(std::string name, const BlockShape& shape) : shape_(shape), block_{.name = std::move(name)} {}

  const BlockShape& shape() const { return shape_; }
  /// Returns a copy, because adding a tensor invalidates references.
  Tensor tensor(TensorId id) const { return block_.tensors.at(id); }

  /// Tensors and operations belong to this module from now on.
  void enter(Module module) { module_ = module; }
  void beyond_executor(const char* feature) { block_.beyond_executor = feature; }

  TensorId add(Tensor tensor);
  /// Marks the activations from `first` to `last` as Routed::rows. Their gradients follow.
  void mark_routed_rows(TensorId first, TensorId last);
  /// An activation in the block's precision.
  TensorId activation(std::string name, std::vector<int64_t> global_shape, Shard shard = {});
  TensorId activation_like(TensorId other, std::string name);
  /// Adds a [tokens, columns] activation as it is held between tensor-parallel GEMMs: split by token under
  /// sequence parallelism, and otherwise whole on every rank.
  TensorId token_rows(std::string name, int64_t columns);
  /// Adds a parameter and its gradient. It is frozen if the shape's fine-tuning says so.
  TensorId parameter(std::string name, std::vector<int64_t> global_shape, Shard shard, float initial_mean,
                     float initial_deviation);
  /// Adds one of LoRA's matrices. If it is not sharded, the TP ranks each have a term of its gradient, unless
  /// `sees_all`.
  TensorId adapter(std::string name, std::vector<int64_t> global_shape, Shard shard, float initial_deviation,
                   bool sees_all);
  bool trains(TensorId parameter) const { return !block_.tensors.at(parameter).is_frozen; }
  void mark_narrow(TensorId parameter) { block_.tensors.at(parameter).is_narrow = true; }
  /// Adds the weight of a norm that every head uses.
  TensorId weight_shared_by_heads(std::string name, int64_t size);

  /// Adds an operation to the pass being written. Absent operands are left out.
  void run(const std::string& label, const Kernel& kernel,
           const std::vector<std::optional<TensorId>>& operands, const std::string& mask_name = {});
  /// Adds a forward kernel, and a step that adds its backward form. That step makes the gradients that do not
  /// exist yet, so no other module may read the kernel's input activations.
  template <typename Kind>
  void run_both(const std::string& label, const Kind& kernel,
                const std::vector<std::optional<TensorId>>& forward,
                const std::vector<BackwardOperand>& backward, const std::string& mask_name = {}) {
    run(label, kernel, forward, mask_name);
    run_in_backward(label, backward_of(kernel), backward, mask_name);
  }
  /// Leaves only that step.
  void run_in_backward(const std::string& label, const Kernel& kernel,
                       const std::vector<BackwardOperand>& operands, const std::string& mask_name = {});
  /// Adds a backward kernel that a schedule may delay. No later operation may overwrite its operands.
  void run_weight_gradient(const std::string& label, const Kernel& kernel, std::vector<TensorId> operands);
  /// Adds a collective of the size of the larger tensor, unless the group has only one rank.
  void communicate(const std::string& label, const Communication& how, TensorId from, TensorId to);
  /// The same for a collective of another size than its tensors.
  void communicate_elements(const std::string& label, const Communication& how, TensorId from, TensorId to,
                            int64_t elements);
  /// Keeps tensors alive while the operation added last runs.
  void hold(const std::vector<TensorId>& tensors);
  /// Sets the `traffic_ratio` of the operation added last.
  void scale_traffic(double ratio) { current_pass().back().traffic_ratio = ratio; }

  /// Writes a part of the block. The backward pass recomputes it if `chosen`, unless an enclosing part is
  /// recomputed.
  TensorId recompute_if(bool chosen, Dropped dropped, const std::function<TensorId()>& part);

  /// Writes another block as a part of this one, and returns its output. `input` stands for its input, and
  /// its names and labels gain a prefix. A frozen part has no backward pass.
  TensorId include(const Block& part, std::optional<TensorId> input, const std::string& name_prefix,
                   const std::string& label_prefix, bool is_frozen);

  void on_backward(std::function<void()> step) { backward_steps_.emplace_back(module_, std::move(step)); }
  TensorId gradient(TensorId of) const { return gradients_.at(of); }
  std::optional<TensorId> gradient_if_any(std::optional<TensorId> of) const;
  /// Makes a tensor like `of`, which becomes its gradient.
  TensorId new_gradient(TensorId of);
  void set_gradient(TensorId of, TensorId gradient) { gradients_[of] = gradient; }
  /// For a tensor that several modules read: the first term becomes its gradient, and later ones are added.
  void add_gradient(const std::string& label, TensorId of, TensorId term);

  enum class Ending { activations, loss };
  Block finish(std::optional<TensorId> input, TensorId output, Ending ending = Ending::activations);

 private:
  bool freezes(const std::string& name) const;
  void drop_frozen_gradients();
  std::vector<Operation>& current_pass() { return writing_backward_ ? block_.backward : block_.forward; }

  BlockShape shape_;
  Block block_;
  std::map<TensorId, TensorId> gradients_;
  std::vector<std::pair<Module, std::function<void()>>> backward_steps_;
  Module module_ = Module::norms;
  bool writing_backward_ = false;
  bool in_recomputed_part_ = false;
};

}  // namespace plumbline::inline workload
