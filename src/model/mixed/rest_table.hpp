#pragma once

#include <vector>

#include "model/mixed/stage_space.hpp"

namespace plumbline::inline model {

/// Implements StageSpace::least_rest by dynamic programming at depth 0, minimising each term separately.
/// Places must be small numbers. A space with too many can tabulate a coarser copy of itself.
class RestTable {
 public:
  explicit RestTable(StageSpace& space) : space_(&space) {}

  StageTerms least_rest(StagePosition position, double ceiling);

 private:
  StageSpace* space_;
  /// Indexed by place and layer. A negative sum marks an entry that has not been computed yet.
  std::vector<StageTerms> known_;
  /// One list for each layer, since a call only leads to calls for later layers.
  std::vector<std::vector<StageChoice>> choices_;
};

}  // namespace plumbline::inline model
