#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "frameworks/framework.hpp"
#include "workload/layout/layout_space.hpp"

namespace plumbline::inline model {

/// The degrees that decide what one micro-batch costs in a layer.
struct Shape {
  int64_t tp = 1;
  int64_t cp = 1;
  int64_t micro_batch = 1;
  int64_t ep = 1;
  int64_t etp = 1;

  /// The fewest devices that a stage can have.
  int64_t least_devices() const;
  auto operator<=>(const Shape&) const = default;
};

Shape shape_of(const UniformLayout& layout);

/// The values that a search tries for all that a space leaves open. docs/planner.md lists them.
class Choices {
 public:
  Choices(const Job& job, LayoutSpace space, const Framework& framework);

  /// Returns the shapes that are valid with some PP. Among shapes that differ only in the micro-batch, the
  /// smallest comes first.
  const std::vector<Shape>& shapes() const { return shapes_; }
  /// The number of pairs of a shape and a PP.
  int64_t degree_count() const { return degree_count_; }
  std::vector<int64_t> pps(const Shape& shape) const;
  /// The framework's default comes first.
  std::vector<Sharding> shardings(const Shape& shape, int64_t pp) const;
  /// The sharding under which the blocks are leanest and quickest, which under autocast they are not.
  Sharding strongest_sharding() const;
  /// HSDP is tried with one replica, and with one on each node. Only valid counts are returned.
  std::vector<int64_t> replica_counts(const UniformLayout& layout) const;
  /// These are ordered by rising cost. One with the `block` method may leave its layer count at 0, for the
  /// search to choose.
  const std::vector<Recompute>& recomputes() const { return recomputes_; }
  std::span<const Schedule* const> schedules(int64_t pp) const;
  std::vector<int64_t> vpps(const UniformLayout& layout) const;
  /// If this is false, `layout` already has the only split.
  bool is_split_open() const {
    return space_.split == LayerSplit() && !space_.keeps_even_split && !space_.layers_per_chunk;
  }

  int64_t devices() const { return space_.devices; }
  /// Returns any valid PP, for a layout whose PP does not matter. There must be at least one shape.
  int64_t some_pp() const { return by_pp_.begin()->first; }
  int64_t micro_batches(const Shape& shape, int64_t pp) const;
  /// The layout has no recompute, and the first of the schedules.
  UniformLayout layout(const Shape& shape, int64_t pp, Sharding sharding) const;
  /// Call this after changing a layout's recompute, PP or VPP.
  void set_switches(UniformLayout& layout) const;

  /// Throws InputError, naming the rule that the simplest layout breaks.
  [[noreturn]] void refuse() const;

 private:
  void add_shapes();
  bool is_valid_alone(const Shape& shape) const;

  const Job& job_;
  LayoutSpace space_;
  const Framework& framework_;
  /// Each PP that the layers allow, with what the space fixes under it.
  std::map<int64_t, UniformLayout> by_pp_;
  std::vector<Shape> shapes_;
  int64_t degree_count_ = 0;
  std::vector<Recompute> recomputes_;
  std::vector<const Schedule*> schedules_;
};

}  // namespace plumbline::inline model
