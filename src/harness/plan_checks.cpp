#include "harness/plan_checks.hpp"

#include <algorithm>

#include "backend/random.hpp"
#include "core/units.hpp"
#include "harness/launch/agreement.hpp"

namespace plumbline {

void check_something_fits(const std::vector<Case>& cases, const Machine& machine) {
  const auto fits = [&](const Case& planned) { return planned.memory_bytes <= machine.usable_memory_bytes; };
  if (!cases.empty() && std::none_of(cases.begin(), cases.end(), fits)) {
    const Case& first = cases.front();
    throw InputError("{} {} needs {} ({} bytes), and {} is free for each rank; use a smaller size",
                     first.record.name, first.record.key.shape, format_bytes(first.memory_bytes),
                     first.memory_bytes, format_bytes(machine.usable_memory_bytes));
  }
}

void check_same_cases(const std::vector<Case>& cases, HostGroup& world) {
  std::string outline;
  for (const Case& planned : cases) {
    const MeasurementKey& key = planned.record.key;
    outline += key.operation + key.shape + key.data_type + key.variant + key.timing_mode;
    outline.append(planned.group_of.begin(), planned.group_of.end());
  }
  check_same_work(outline, world);
}

void check_same_work(const std::string& outline, HostGroup& world) {
  const std::vector<std::string> digests = world.all_gather(std::to_string(named_seed(0, outline)));
  const auto other = std::adjacent_find(digests.begin(), digests.end(), std::not_equal_to());
  if (other != digests.end()) {
    throw AgreedError(ExitStatus::bad_input,
                      fmt::format("ranks 0 and {} were asked for different work; give every rank the same "
                                  "options and variables (mpirun -x NAME passes one on)",
                                  other - digests.begin() + 1));
  }
}

}  // namespace plumbline
