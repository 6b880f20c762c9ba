#pragma once

#include <array>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "model/timing/part_times.hpp"
#include "model/timing/pipeline.hpp"
#include "model/timing/token_exchange.hpp"
#include "workload/step.hpp"

namespace plumbline::inline model {

/// A step with every operation estimated, before its schedule is replayed.
struct EstimatedStep {
  Pipeline pipeline;
  /// For each stage, what is left of its gradient reduction after its last backward pass.
  std::vector<double> reduction_seconds;
  /// The slowest stage's optimizer and gathering of weights. The gradient norm makes all start it together.
  double update_seconds = 0;
  /// Multiplies all times before the update, to allow for the slowest node.
  double straggler_factor = 1;

  double seconds() const;
  double lower_bound_seconds() const;
};

/// The times of an update with no overlap.
struct UpdateTimes {
  double fixed_seconds = 0;
  /// The time of the communication that may overlap passes.
  double reduction_seconds = 0;
  double gather_seconds = 0;
};

/// Every time that went into a step's estimate, from which the breakdown is made.
struct TimeRecords {
  struct Line {
    int64_t stage = 0;
    Part part = Part::host;
    /// Null for time that no operation accounts for.
    const Estimator::Entry* entry = nullptr;
    /// Summed over the step: the time that it adds, its time with no overlap, and that time without the
    /// framework's factor.
    double seconds = 0;
    double whole_seconds = 0;
    double estimate_seconds = 0;
  };
  std::vector<Line> lines;
};

/// Estimates the steps of one job on one cluster. It caches blocks and updates, so that a further layout
/// takes microseconds. Every function that estimates a time may throw MissingMeasurement.
class StepModel {
 public:
  StepModel(Job job, Estimator& estimator, Framework framework);

  const Job& job() const { return job_; }
  const Framework& framework() const { return framework_; }
  /// The framework's constants, as they apply to this device.
  const StepConstants& constants() const { return constants_; }
  const Cluster& cluster() const { return estimator_.cluster(); }
  Estimator& estimator() { return estimator_; }
  BlockCache& blocks() { return blocks_; }
  void set_constants(const StepConstants& constants);

  /// The layout must be valid. Steps that are passed to the other functions must be built from `blocks`.
  Step outline(const UniformLayout& layout) { return outline_step(job_, to_stages(job_, layout), blocks_); }
  EstimatedStep estimate(const Step& step, TimeRecords* records = nullptr);

  /// The times of one micro-batch in one block, without the traffic of ZeRO-2 and ZeRO-3.
  PassTimes block_times(const CountedBlock& block, const Placements& placements,
                        Pairing pairing = Pairing::paired);
  /// The time of that traffic, with no overlap.
  PassTimes shard_traffic_times(const Layout& layout, const Stage& stage, const ParameterCounts& block,
                                const Placements& placements);
  UpdateTimes update_times(const Layout& layout, const Stage& stage, const ParameterCounts& counts,
                           const Placements& placements);
  /// The step's pipeline without its blocks: the transfers, and the host's work between passes.
  Pipeline empty_pipeline(const Step& step, const std::vector<Placements>& placements,
                          TimeRecords* records = nullptr);
  double straggler_factor(int64_t devices) const;

 private:
  struct EstimatedPasses {
    EstimatedList forward;
    EstimatedList backward;
  };
  struct EstimatedBlock : EstimatedPasses {
    /// The delayed operations, which `backward` leaves out.
    EstimatedList weight_gradient;
    /// Indexed by Pairing.
    std::array<std::optional<PassTimes>, 2> times;
  };
  /// The forward pass, the backward pass and the delayed weight gradients.
  using BlockContributions = std::array<Contributions, 3>;
  struct EstimatedTraffic : EstimatedPasses {
    /// The copies of offloaded state.
    PassTimes host;
  };
  struct EstimatedUpdate {
    EstimatedList reduce_gradients;
    EstimatedList optimize;
    double offloaded_parameters = 0;
  };
  /// Everything that the work on a set of parameters depends on.
  using ParameterKey = std::tuple<std::array<int64_t, 14>, Placements>;
  class StageEstimator;

  EstimatedBlock& estimated_block(const CountedBlock& block, const Placements& placements);
  BlockContributions contributions_of(const CountedBlock& block, const EstimatedBlock& estimated,
                                      Pairing pairing) const;
  const EstimatedTraffic& estimated_traffic(const Layout& layout, const Stage& stage,
                                            const ParameterCounts& block, const Placements& placements);
  const EstimatedUpdate& estimated_update(const Layout& layout, const Stage& stage,
                                          const ParameterCounts& counts, const Placements& placements);

  Job job_;
  Estimator& estimator_;
  Framework framework_;
  StepConstants constants_;
  BlockCache blocks_;
  /// Keyed by the block's index and by the spans of the groups that work on one micro-batch.
  std::map<std::pair<size_t, std::array<Span, 4>>, EstimatedBlock> estimated_blocks_;
  std::map<ParameterKey, EstimatedTraffic> estimated_traffic_;
  std::map<ParameterKey, EstimatedUpdate> estimated_updates_;
};

}  // namespace plumbline::inline model
