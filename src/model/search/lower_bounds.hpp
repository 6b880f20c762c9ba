#pragma once

#include <array>
#include <functional>
#include <map>

#include "model/search/choices.hpp"
#include "model/timing/step_model.hpp"
#include "workload/blocks/blocks.hpp"

// Lower bounds on what a shape's blocks cost. They take it that a group is never faster for lying on more
// nodes than it must, that no update is faster for having more parameters, and that no product beats the data
// sheet.

namespace plumbline {

/// One micro-batch in one block.
struct BlockFloor {
  double forward_seconds = 0;
  double backward_seconds = 0;
  double kept_bytes = 0;
  /// Set by `hold_state`, from the parameters.
  double state_bytes = 0;
  ParameterCounts parameters;
  /// What its backward pass adds to what was kept, with the buffers that stay allocated for it.
  double workspace_bytes = 0;
  /// What it keeps when nothing is recomputed.
  double rebuilt_bytes = 0;
  /// Of both passes. No other shape with this TP has fewer.
  double operations = 0;

  double seconds() const { return forward_seconds + backward_seconds; }
};

/// With experts or not, and with a window or not.
constexpr size_t layer_kind_count = 4;
size_t index_of(const LayerKind& kind);

struct ModelFloor {
  BlockFloor embedding;
  /// It keeps its peak, since one micro-batch at a time is in it. Its time includes the MTP layers'.
  BlockFloor head;
  std::array<BlockFloor, layer_kind_count> layers;
  /// The most that one block holds while it runs, whatever is recomputed.
  double running_bytes = 0;
};

class Floors {
 public:
  Floors(StepModel& model, const Choices& choices);

  const std::array<int64_t, layer_kind_count>& layer_counts() const { return layer_counts_; }

  /// Without a block of its own, so in well under a microsecond: scaled from one sample's blocks.
  ModelFloor scaled(const Shape& shape, const Recompute& recompute);
  /// `total_seconds` of that, with what the host and the traffic to the experts add. Infinite if one block
  /// alone needs more than `room_bytes`.
  double rough_seconds(const Shape& shape, double room_bytes);
  /// A scaled floor, with the layers of experts priced as two parts, each of which many shapes share.
  ModelFloor sketched(const Shape& shape, const Recompute& recompute);
  /// Otherwise a sketch is only scaled.
  bool can_sketch() const;
  /// From the shape's own blocks.
  ModelFloor described(const Shape& shape, const Recompute& recompute);

  /// Adds what follows from the layout's sharding: each block's state, and the layers' traffic.
  void hold_state(const UniformLayout& layout, ModelFloor& floor) const;
  void add_traffic(const UniformLayout& layout, ModelFloor& floor);

  /// The most that the update leaves of a step for its pipeline.
  double seconds_before_update(const UniformLayout& layout, int64_t micro_batches, const ModelFloor& floor,
                               double step_seconds);

  /// One micro-batch through the whole model.
  double total_seconds(const ModelFloor& floor) const;

 private:
  /// One stage, on the fewest devices that the shape needs.
  Layout smallest_layout(const Shape& shape, const Recompute& recompute) const;
  ModelFloor floor_of(const Layout& layout, const std::function<PassTimes(const CountedBlock&)>& times_of);
  PassTimes time_at_peak_rate(const CountedBlock& block) const;
  PassTimes time_of_part(const Architecture& model, const Shape& shape, const BlockShape& block,
                         LayerPart part);
  PassTimes time_beside_experts(const Shape& shape, size_t kind);
  PassTimes time_of_experts(const Shape& shape);
  double expert_traffic_seconds(const Shape& shape);
  /// For a layer of routed experts alone.
  BlockShape expert_block(const Shape& shape, int64_t tokens) const;

  StepModel& model_;
  /// As memory must allow for it.
  Job worst_job_;
  const Choices& choices_;
  std::array<int64_t, layer_kind_count> layer_counts_{};
  std::array<LayerKind, layer_kind_count> kinds_;
  /// The model with its shared expert as a dense MLP, and with only its routed experts.
  Architecture without_experts_;
  Architecture without_shared_expert_;
  std::map<std::pair<int64_t, Recompute>, ModelFloor> of_one_sample_;
  std::map<std::array<int64_t, 4>, PassTimes> beside_experts_;
  std::map<std::array<int64_t, 3>, PassTimes> of_experts_;
  std::map<std::array<int64_t, 3>, double> expert_traffic_;
  std::map<std::pair<int64_t, int64_t>, std::vector<std::pair<Collective, GroupPlacement>>>
      traffic_of_one_token_;
  std::map<std::array<int64_t, 6>, PassTimes> traffic_;
  std::map<std::array<int64_t, 5>, UpdateTimes> updates_;
};

}  // namespace plumbline
