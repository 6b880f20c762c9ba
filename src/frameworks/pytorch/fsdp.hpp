#pragma once

#include "workload/engine.hpp"

// How PyTorch's DDP and FSDP2 hold parameters.

namespace plumbline::inline frameworks {

/// How a framework wraps its model. Each layer is a unit, as are the embedding and the head, unless they are
/// tied.
struct FsdpWrapping {
  /// Without sharding it uses DDP, and not FSDP2 on one rank.
  bool uses_ddp = false;
  /// The loss is computed inside the model, while the head's all-gather still holds its buffer.
  bool has_loss_inside = false;
  /// The whole gradients are made in the type that they are reduced in, and are added to in place.
  bool has_wide_gradients = false;
  /// The embedding is not gathered for the backward pass, and with EP the next layer is gathered early.
  bool sets_prefetch = false;
  /// A tied table is tied only after it was sharded, so FSDP2 gathers it for both of its uses.
  bool gathers_tied_twice = false;
  /// PEFT keeps adapters in fp32, whatever the frozen weights' type.
  bool has_fp32_adapters = false;
  /// A pipeline allocates every micro-batch's receive buffers at its start.
  bool keeps_receive_buffers = false;
};

StateBytes fsdp_state(const FsdpWrapping& wrapping, const Job& job, const Layout& layout, const Stage& stage,
                      const ParameterCounts& counts);
StepMoment fsdp_worst_moment(const FsdpWrapping& wrapping, const Job& job, const Step& step, int64_t stage,
                             const StepMoment& activations);

/// Fills in the members of an Engine that follow from its wrapping.
template <const FsdpWrapping& Wrapping>
Engine with_fsdp(Engine engine) {
  engine.is_fsdp = true;
  engine.autocasts = Wrapping.uses_ddp;
  engine.state_of = [](const Job& job, const Layout& layout, const Stage& stage,
                       const ParameterCounts& counts) {
    return fsdp_state(Wrapping, job, layout, stage, counts);
  };
  engine.worst_moment = [](const Job& job, const Step& step, int64_t stage, const StepMoment& activations) {
    return fsdp_worst_moment(Wrapping, job, step, stage, activations);
  };
  return engine;
}

}  // namespace plumbline::inline frameworks
