#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "workload/layout/layout.hpp"
#include "workload/operations/collective.hpp"
#include "workload/operations/kernel.hpp"

namespace plumbline::inline workload {

/// A position in Block::tensors.
using TensorId = size_t;

enum class Role {
  parameter,
  parameter_gradient,
  /// Lives for part of one micro-batch: an activation, or the gradient of one.
  activation,
  /// Token ids and labels, which the data loader owns.
  data,
};

/// The parts of a model that memory is reported by. Skip connections count with the norms, and the loss with
/// the head.
enum class Module { embedding, vision, norms, attention, mlp, router, experts, shared_expert, mtp, head };
constexpr size_t module_count = 10;

std::string_view to_string(Module module);

/// One dimension of the global shape, split equally among the TP ranks, or for experts the ETP ranks.
struct Shard {
  size_t dimension = 0;
  int64_t parts = 1;
};

/// How a tensor depends on the tokens that routing brings from other ranks. Its shape is the one that the
/// job's routing imbalance gives.
enum class Routed {
  no,
  /// Where each rank's tokens for each expert start: [ETP, EP, experts + 1]. The others follow from it.
  counts,
  /// Its first dimension grows with the rows that arrive.
  rows,
  /// The host computes these three: each row's position when sorted by expert, the inverse order, and where
  /// each local expert's rows start.
  slots_by_expert,
  slots_by_rank,
  offsets,
};

struct Tensor {
  /// The name also seeds a parameter's initial values.
  std::string name;
  DataType type = DataType::fp32;
  Role role = Role::activation;
  /// The shape for one micro-batch, before it is sharded.
  std::vector<int64_t> global_shape;
  Shard shard;
  /// The distribution of a parameter's initial values.
  float initial_mean = 0;
  float initial_deviation = 0;
  Module module = Module::norms;
  Routed routed = Routed::no;
  /// Every TP rank holds all of this parameter, but applies it only to its own heads, so the ranks always sum
  /// its gradient.
  bool is_shared_by_heads = false;
  /// This parameter is not trained, so it has no gradient and no optimizer state.
  bool is_frozen = false;
  /// A frozen weight that is stored in NF4, or that fp8 GEMMs use.
  bool is_narrow = false;
  /// One of LoRA's two matrices.
  bool is_adapter = false;

  /// These three describe one rank's shard.
  int64_t size(size_t dimension) const;
  int64_t elements() const;
  int64_t bytes() const;
};

struct GroupCollective {
  /// For DeepEP and HybridEP this is the all-to-all that they replace, of which they send only a part.
  Collective collective;
  Group group = Group::tensor;
};

using Work = std::variant<Kernel, GroupCollective>;

/// The computation that a collective may overlap with, on a device that has its own copy engines.
enum class Overlap {
  none,
  /// The collective overlaps the next kernel, or the previous one.
  next,
  previous,
  /// A weight gather overlaps the preceding block, and a gradient scatter overlaps the following one.
  other_block,
  /// Buckets overlap each chunk's last backward pass, or its first forward pass of the next step.
  last_backward,
  first_forward,
};

/// The label of an operation that quantises a GEMM's operand ends with this.
constexpr const char* cast_label_ending = ".cast";

struct Operation {
  /// The part of the model that it belongs to, such as "qkv_transform".
  std::string label;
  Work work;
  /// A kernel's operands, in its order; a collective's input and output, which are the same if in place.
  std::vector<TensorId> tensors;
  /// This name seeds the operation's dropout mask, if it has one.
  std::string mask_name;
  Overlap overlap = Overlap::none;
  /// A forward operation that the backward pass repeats.
  bool recomputed = false;
  /// Tensors other than its operands that stay alive while it runs.
  std::vector<TensorId> held;
  /// It only adds to a weight's gradient, so a schedule may run it after the rest of the backward pass.
  bool is_weight_gradient = false;
  Module module = Module::norms;
  /// The memory traffic of the framework's own kernels over that of the kernel which stands for them.
  double traffic_ratio = 1;
  /// The kernels that the framework launches for it.
  int launches = 1;

  std::vector<TensorId> all_tensors() const;
};

/// A piece of the model for one micro-batch on one rank. A pass owns the tensor that it is given, and hands
/// on the one that it makes.
struct Block {
  std::string name;
  std::vector<Tensor> tensors;
  std::vector<Operation> forward;
  std::vector<Operation> backward;
  /// The embedding has no input and makes no gradient; the head's output is the loss of each token, and its
  /// backward pass is given nothing.
  std::optional<TensorId> input;
  TensorId output = 0;
  std::optional<TensorId> output_gradient;
  std::optional<TensorId> input_gradient;
  /// Names a feature that the executor cannot run, if the block has one. The block's work and tensor
  /// lifetimes are still right, but a kernel may stand in for another of the same cost.
  std::string beyond_executor;
  /// This many operations at the end of `backward` run as a pass of their own.
  size_t delayed = 0;

  std::span<const Operation> prompt_backward() const {
    return std::span(backward).first(backward.size() - delayed);
  }
  std::span<const Operation> delayed_backward() const { return std::span(backward).last(delayed); }
};

/// The FLOPs of the GEMMs and the attention among these operations.
double total_flops(std::span<const Operation> operations);

/// Moves the weight gradients to the end of the backward pass, and marks them as delayed.
void delay_weight_gradients(Block& block);

/// Repeats the forward operations [first, end) before the backward operation at `position`. From there on,
/// the backward pass uses new copies of the activations that they make.
void repeat_forward(Block& block, size_t first, size_t end, size_t position);

/// The first backward operation that uses an activation made by those forward operations.
size_t first_backward_use(const Block& block, size_t first, size_t end);

}  // namespace plumbline::inline workload
