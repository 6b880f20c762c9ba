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
    /// Among the points as they were given.
    size_t index = 0;
    float distance = 0;
  };

  NeighbourSearch() = default;
  explicit NeighbourSearch(const std::vector<Point>& points);

  /// Up to `count` of them, nearest first.
  std::vector<Found> nearest(const Point& wanted, size_t count) const;

 private:
  /// Both are in the order of the first coordinate.
  std::vector<Point> points_;
  std::vector<size_t> indices_;
};

}  // namespace plumbline::inline model
