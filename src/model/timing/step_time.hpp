#pragma once

#include <array>
#include <string>
#include <vector>

#include "model/timing/step_model.hpp"

namespace plumbline::inline model {

/// One distinct operation's part in a step.
struct OperationShare {
  MeasurementKey key;
  Estimate estimate;
  /// Of the time that all stages work.
  double share = 0;
};

/// A step's time by a run that conflicts with those in use.
struct RivalTime {
  std::string conflict;
  double seconds = 0;
};

/// A step's time, with where it goes and what it rests on.
struct StepTime {
  double seconds = 0;
  /// A range meant to hold nine real runs in ten, whichever of two conflicting runs is right.
  double low_seconds = 0;
  double high_seconds = 0;
  /// Those of the busiest stage, which add up to `seconds`.
  PartSeconds part_seconds{};
  /// The same with no communication hidden.
  PartSeconds whole_seconds{};
  size_t busiest_stage = 0;
  /// By Source; they add up to 1. What the framework's constants add counts with the catalogue, as assumed.
  std::array<double, source_count> source_shares{};
  /// Largest first.
  std::vector<OperationShare> operations;
  std::vector<RivalTime> rivals;
};

/// Throws MissingMeasurement.
StepTime explain_step(StepModel& model, const Step& step);

/// A command that would measure some of a step.
struct Advice {
  std::string command;
  double share = 0;
};

/// The one that would narrow the range most; nothing if all was measured.
std::optional<Advice> most_useful_measurement(const StepTime& time);

}  // namespace plumbline::inline model
