#include "model/search/leanest.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "core/counts.hpp"
#include "core/ranges.hpp"
#include "model/search/lower_bounds.hpp"
#include "model/search/splits.hpp"
#include "model/search/weighted_splits.hpp"
#include "workload/job_options.hpp"
#include "workload/layout/cuts.hpp"

namespace plumbline::inline model {
namespace {

struct Lean {
  UniformLayout layout;
  double least_bytes;
};

ModelBound with_state(const UniformLayout& layout, LowerBounds& bounds) {
  ModelBound bound = bounds.scaled(shape_of(layout), layout.recompute);
  bounds.hold_state(layout, bound);
  return bound;
}

double held_bytes(const BlockBound& layer) { return layer.state_bytes + layer.kept_bytes; }

/// The memory of the average rank, with one micro-batch in flight.
double least_bytes(const UniformLayout& layout, LowerBounds& bounds) {
  const ModelBound bound = with_state(layout, bounds);
  double bytes = bound.embedding.state_bytes + bound.head.state_bytes;
  for (size_t kind = 0; kind < bound.layers.size(); ++kind) {
    bytes += static_cast<double>(bounds.layers().kinds()[kind].count) * held_bytes(bound.layers.at(kind));
  }
  return std::max(bytes / static_cast<double>(layout.pp), bound.running_bytes);
}

/// The candidates that are most likely to need the least memory come first.
std::vector<Lean> lean_layouts(const Job& job, const Choices& choices, LowerBounds& bounds) {
  std::vector<Lean> layouts;
  std::set<std::pair<Shape, int64_t>> seen;
  for (const Shape& shape : choices.shapes()) {
    for (const int64_t pp : choices.pps(shape)) {
      if (!seen.insert({{shape.tp, shape.cp, 0, shape.ep, shape.etp}, pp}).second) {
        continue;
      }
      const std::vector<Sharding> shardings = choices.shardings(shape, pp);
      UniformLayout layout = choices.layout(shape, pp, *std::max_element(shardings.begin(), shardings.end()));
      const std::vector<int64_t> vpps = choices.vpps(layout);
      if (vpps.empty() || choices.replica_counts(layout).empty()) {
        continue;
      }
      layout.vpp = vpps.front();
      for (const Recompute& recompute : choices.recomputes()) {
        layout.recompute = recompute == Recompute::block(0) ? Recompute::block(job.model.layers) : recompute;
        if (recompute.method == RecomputeMethod::uniform || choices.recomputes().size() == 1) {
          layouts.push_back({layout, least_bytes(layout, bounds)});
        }
      }
    }
  }
  std::ranges::stable_sort(layouts, {}, &Lean::least_bytes);
  return layouts;
}

/// Stops at a layout that needs at most `enough_bytes`, and skips those that must hold more than
/// `most_bytes`.
std::optional<SizedLayout> leanest_within(StepModel& model, const LayoutSpace& space, int64_t enough_bytes,
                                          double most_bytes) {
  constexpr int most_tries = 200;
  const Job& job = model.job();
  const Choices choices(job, space, model.framework());
  LowerBounds bounds(model, choices);
  std::optional<SizedLayout> best;
  const auto consider = [&](UniformLayout layout, const std::vector<int64_t>& chunks) {
    layout.split = choices.is_split_open() ? plainest_split(job, layout, chunks) : layout.split;
    choices.set_switches(layout);
    if (!find_violation(job, layout)) {
      const SizedLayout sized = size_layout(model, layout);
      best = !best || sized.required_bytes < best->required_bytes ? sized : *best;
    }
  };
  int tries = 0;
  for (const auto& [layout, bytes] : lean_layouts(job, choices, bounds)) {
    if (bytes > most_bytes || (best && (++tries > most_tries || best->required_bytes <= enough_bytes ||
                                        bytes >= static_cast<double>(best->memory.peak_bytes())))) {
      break;
    }
    consider(layout,
             with_accepted_cuts(job, balanced_pattern(job.model.layers, layout.pp * layout.vpp).layers));
  }
  if (best && best->required_bytes > enough_bytes && choices.is_split_open()) {
    const UniformLayout layout = best->layout;
    const auto any = [](const auto& /*outline*/) { return true; };
    const auto visit = [&](const std::vector<int64_t>& chunks) { consider(layout, chunks); };
    for_each_split(job.model.layers, layout.pp, layout.vpp, any, visit);
    for_each_weighted_split(layer_groups(bounds.layers(), accepted_cuts(job),
                                         transformed(with_state(layout, bounds).layers, held_bytes)),
                            layout.pp, layout.vpp, any, visit);
  }
  return best;
}

}  // namespace

std::optional<SizedLayout> leanest_layout(StepModel& model, const LayoutSpace& space) {
  return leanest_within(model, space, 0, std::numeric_limits<double>::infinity());
}

std::optional<SizedLayout> fitting_layout(StepModel& model, const LayoutSpace& space) {
  const Cluster& cluster = model.cluster();
  const auto most_bytes =
      static_cast<double>(most_peak_bytes(cluster, runs_alone(model.job(), space.devices)));
  const auto lean = leanest_within(model, space, cluster.memory_bytes, most_bytes);
  return lean && lean->required_bytes <= cluster.memory_bytes ? lean : std::nullopt;
}

std::optional<SizedLayout> fewest_devices(StepModel& model, LayoutSpace space, double seconds) {
  const Stopwatch watch;
  const Cluster& cluster = model.cluster();
  const auto fitting_on = [&](int64_t devices) -> std::optional<SizedLayout> {
    if (watch.seconds() > seconds) {
      return std::nullopt;
    }
    space.devices = devices;
    return fitting_layout(model, space);
  };
  const int64_t given = space.devices;
  const int64_t fixed_devices = space.tp.value_or(1) * space.cp.value_or(1) * space.pp.value_or(1);
  // Doubling finds a count that fits, if there is one. The smaller counts are then tried in turn.
  std::optional<SizedLayout> doubled;
  for (int64_t devices = 2 * fixed_devices; !doubled && devices <= most_devices; devices *= 2) {
    doubled = devices > given ? fitting_on(devices) : std::nullopt;
  }
  const int64_t node = cluster.devices_per_node;
  const int64_t end = doubled ? doubled->layout.devices : 2 * given;
  constexpr int64_t most_steps = 50;
  for (int64_t devices = given + 1; devices < end; devices += std::max<int64_t>(devices / most_steps, 1)) {
    devices = round_up(devices, devices > node ? std::lcm(node, fixed_devices) : fixed_devices);
    if (auto found = devices < end ? fitting_on(devices) : std::nullopt) {
      return found;
    }
  }
  return doubled;
}

}  // namespace plumbline::inline model
