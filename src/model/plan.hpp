#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/memory/fit.hpp"
#include "model/timing/step_time.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline model {

/// A job on one GPU type, with every default filled in.
struct Problem {
  Job job;
  Cluster cluster;
  LayoutSpace layouts;
  Framework framework;
  /// What was assumed on the user's behalf.
  std::vector<std::string> notes;
};

/// One bit for each of a cluster's GPU types.
using TypeSet = uint32_t;
constexpr TypeSet only_type(size_t type) { return TypeSet{1} << type; }

/// Equal data-parallel replicas of a stage.
struct Replicas {
  size_t type = 0;
  int64_t count = 1;
  /// The samples that each replica takes from every micro-batch.
  int64_t samples = 1;

  bool operator==(const Replicas&) const = default;
};

struct PlanStage {
  int64_t tp = 1;
  std::vector<Replicas> replicas;
  Recompute recompute;
  /// Under interleaving, the layers are not consecutive.
  int64_t first_layer = 0;
  int64_t layers = 0;
  /// Whether it also has the embedding, and the head.
  bool is_first = false;
  bool is_last = false;

  int64_t dp() const;
  int64_t samples() const;
  int64_t devices_of(size_t type) const;
  TypeSet types() const;
};

/// Returns a valid layout's stages, with all replicas on the first GPU type.
std::vector<PlanStage> stages_of(const Job& job, const UniformLayout& layout);

struct StageCost {
  /// The time of one micro-batch, including its transfers.
  double seconds = 0;
  int64_t in_flight = 0;
  /// One entry for each of the stage's `replicas`.
  std::vector<StageMemory> memory;
};

/// The memory of the fullest device.
struct DeviceNeed {
  StageMemory memory;
  /// This includes the allocator's slack.
  int64_t overhead_bytes = 0;

  int64_t needed_bytes() const { return memory.peak_bytes() + overhead_bytes; }
};

DeviceNeed device_need(const StageMemory& memory, const Cluster& cluster);

struct SizedLayout : DeviceNeed {
  UniformLayout layout;
  /// The memory that a device must have for it to fit with the cluster's margin.
  int64_t required_bytes = 0;
};

/// A way to run a job on one GPU type or on several, with its memory and its time.
struct Plan : DeviceNeed {
  std::vector<PlanStage> stages;
  /// This is set if all replicas of all stages have the same settings, as in any plan of `search_plans`.
  /// Otherwise `unevenness` says what differs.
  std::optional<UniformLayout> layout;
  std::string unevenness;
  int64_t micro_batches = 1;
  /// The memory that is left on the tightest device, and whether all devices keep the margin.
  int64_t headroom_bytes = 0;
  bool fits = true;
  StepTime time;
  /// Only a plan that was estimated stage by stage has these. Its replay runs both passes as one.
  std::vector<StageCost> stage_costs;

  int64_t devices_of(size_t type) const;
  int64_t devices() const;
  TypeSet types() const;
};

/// The most bytes of live tensors that leave a device enough memory for its overhead and its margin.
int64_t most_peak_bytes(const Cluster& cluster, bool is_alone = false);

/// Both need a valid layout, which need not fit. The second throws MissingMeasurement.
SizedLayout size_layout(StepModel& model, const UniformLayout& layout);
Plan predict_layout(StepModel& model, const UniformLayout& layout);

}  // namespace plumbline::inline model
