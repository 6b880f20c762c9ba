#include "planner/plan/conflicts.hpp"

#include <algorithm>

#include "core/units.hpp"

namespace plumbline::inline planner {

void note_conflicts(const std::vector<Plan>& plans, std::vector<std::string>& notes) {
  constexpr double least_telling_share = 0.01;
  for (const double direction : {1.0, -1.0}) {
    for (size_t index = 0; index < plans.size(); ++index) {
      const StepTime& time = plans[index].time;
      const auto change = [&](const RivalTime& rival) {
        return direction * (rival.seconds / time.seconds - 1);
      };
      const auto furthest = std::ranges::max_element(time.rivals, {}, change);
      if (furthest != time.rivals.end() && change(*furthest) > least_telling_share) {
        notes.push_back(
            fmt::format("{} With the other run's times, a step of plan {} takes {}, and its range covers "
                        "that. Choose with --run.",
                        furthest->conflict, index + 1, format_seconds(furthest->seconds)));
        break;
      }
    }
  }
}

}  // namespace plumbline::inline planner
