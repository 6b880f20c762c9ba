#include "frameworks/framework.hpp"

namespace plumbline::inline frameworks {

// Our trainer has no fitted overheads, and it runs the actions of any schedule.
Framework native_framework() {
  return {.name = "plumbline", .schedules = schedules(), .defers_pipeline_reduction = true};
}

}  // namespace plumbline::inline frameworks
