#pragma once

#include <vector>

#include "model/mixed/stage_space.hpp"

namespace plumbline::inline model {

/// A ready-made StageSpace::least_rest: the least that each term can be on its own, by dynamic programming at
/// depth 0. Places must be small numbers. A space with too many can tabulate a coarser copy of itself.
class RestTable {
 public:
  explicit RestTable(StageSpace& space) : space_(&space) {}

  StageTerms least_rest(StagePosition position, double ceiling);

 private:
  StageSpace* space_;
  /// By place and layer. A negative sum is not yet worked out.
  std::vector<StageTerms> known_;
  /// One list for each layer, since a call only leads to calls for later layers.
  std::vector<std::vector<StageChoice>> choices_;
};

}  // namespace plumbline::inline model
