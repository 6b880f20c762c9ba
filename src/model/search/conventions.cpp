#include "model/search/conventions.hpp"

#include <algorithm>

namespace plumbline::inline model {

Departures departures_of(const Job& job, const Topology& machine, const UniformLayout& layout) {
  const int uneven_split = layout.split.pattern ? 2 : 1;
  // Outside Megatron-LM no sharding is unusual.
  const Sharding sharding = job.library->engine != nullptr ? Sharding::optimizer : layout.sharding;
  return {sharding > Sharding::optimizer ? 1 : 0,
          layout.tp > machine.devices_per_node ? 1 : 0,
          job.model.has_experts() && layout.expert_tp() > 1 ? 1 : 0,
          layout.cp > 1 ? 1 : 0,
          sharding == Sharding::none ? 1 : 0,
          static_cast<int>(layout.recompute.granularity),
          layout.split == LayerSplit() ? 0 : uneven_split};
}

std::string_view deciding_convention(const Departures& usual, const Departures& other) {
  constexpr std::array<std::string_view, std::tuple_size_v<Departures>> clauses{
      "it needs no ZeRO-2 or ZeRO-3",     "it keeps TP inside a node",
      "it keeps each expert whole",       "it needs no context parallelism",
      "it has the distributed optimizer", "it needs a lighter kind of recompute",
      "it splits the layers more plainly"};
  // If all the others are equal, the last decides.
  const auto differing = std::mismatch(usual.begin(), usual.end() - 1, other.begin());
  return clauses.at(static_cast<size_t>(differing.first - usual.begin()));
}

}  // namespace plumbline::inline model
