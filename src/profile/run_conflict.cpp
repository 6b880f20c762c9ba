#include "profile/run_conflict.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/units.hpp"

namespace plumbline::inline profile {

std::string describe_conflict(const std::string& what, double ratio, const Run& rival, const Run& used) {
  const auto name = [](const Run& run) {
    return fmt::format("{} {} from {}", run.state == "complete" ? "run" : "the unfinished run", run.id,
                       run.source.empty() ? run.program : run.source);
  };
  return fmt::format("Two runs conflict: {} is up to {} times {} in {} than in {}, which is used.", what,
                     format_number(std::max(ratio, 1 / ratio)), ratio > 1 ? "slower" : "faster", name(rival),
                     name(used));
}

}  // namespace plumbline::inline profile
