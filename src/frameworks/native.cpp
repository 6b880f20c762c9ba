#include "frameworks/framework.hpp"

namespace plumbline::inline frameworks {

// It adds nothing to the times of its operations, and its trainer runs the actions of any schedule.
Framework native_framework() {
  return {.name = "plumbline", .schedules = schedules(), .defers_pipeline_reduction = true};
}

}  // namespace plumbline::inline frameworks
