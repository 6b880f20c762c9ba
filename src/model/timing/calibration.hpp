#pragma once

#include <memory>
#include <vector>

#include "model/timing/step_model.hpp"

namespace plumbline::inline model {

/// A step whose time is known.
struct MeasuredStep {
  std::shared_ptr<StepModel> model;
  Step step;
  double seconds = 0;
  double weight = 1;
};

/// Returns predicted / measured - 1 for each step. The models keep `constants` afterwards.
std::vector<double> relative_errors(const std::vector<MeasuredStep>& steps, const StepConstants& constants);

/// Fits the `free` constants to the steps. A prior keeps each near its `start`, so a constant that the steps
/// do not exercise stays as it is. Outliers count little.
StepConstants calibrate(const std::vector<MeasuredStep>& steps, const StepConstants& start,
                        std::span<const StepConstantName> free = step_constant_names());

}  // namespace plumbline::inline model
