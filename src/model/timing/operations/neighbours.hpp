#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace plumbline::inline model {

/// Finds the points nearest to a given one, by the sum of the coordinates' differences.
class NeighbourSearch {
 public:
  /// The search prunes by the first coordinate, so that should be the one that spreads the points most.
  using Point = std::array<float, 16>;

  struct Found {
    /// An index into the points, in the order in which they were given.
    size_t index = 0;
    float distance = 0;
  };

  NeighbourSearch() = default;
  explicit NeighbourSearch(const std::vector<Point>& points);

  /// Returns up to `count` neighbours, with the nearest first.
  std::vector<Found> nearest(const Point& wanted, size_t count) const;

 private:
  /// Both are sorted by the first coordinate.
  std::vector<Point> points_;
  std::vector<size_t> indices_;
};

}  // namespace plumbline::inline model
