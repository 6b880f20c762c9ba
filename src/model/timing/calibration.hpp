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

/// Of each step, the predicted time over the measured one, less 1. The models are left with `constants`.
std::vector<double> relative_errors(const std::vector<MeasuredStep>& steps, const StepConstants& constants);

/// The constants that explain the steps best, with only `free` ones changed. Each is held near its `start` by
/// its doubt, so one that the steps say nothing about stays as it is, and a stray step counts little.
StepConstants calibrate(const std::vector<MeasuredStep>& steps, const StepConstants& start,
                        std::span<const StepConstantName> free = step_constant_names());

}  // namespace plumbline::inline model
