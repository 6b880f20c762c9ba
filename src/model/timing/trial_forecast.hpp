#pragma once

#include "frameworks/framework.hpp"
#include "model/timing/operations/estimator.hpp"
#include "profile/plan_file.hpp"

namespace plumbline::inline model {

/// A layout's step as `transformerbench --plan` runs it. The constants of `planned` apply only if it is our
/// own executor. Throws MissingMeasurement.
TrialForecast forecast_trial(const Job& job, const UniformLayout& layout, Estimator& estimator,
                             const Framework& planned = native_framework());

}  // namespace plumbline::inline model
