#pragma once

#include <optional>

#include "core/clock.hpp"
#include "model/search/search.hpp"

// For a job that does not fit, these find how much memory is missing and how many devices it needs. They
// estimate no times.

namespace plumbline::inline model {

/// Returns the layout that needs the least memory, among those with the smallest micro-batch, the most
/// recompute and sharding that the space allows, and no more interleaving than it asks for. Returns nothing
/// if none is valid.
std::optional<SizedLayout> leanest_layout(StepModel& model, const LayoutSpace& space);

/// Returns such a layout on the fewest devices, above the space's count, with which it fits. Beyond one node
/// it tries whole nodes, in steps of at most 2%.
/// After `seconds` it tries no more counts.
std::optional<SizedLayout> fewest_devices(StepModel& model, LayoutSpace space,
                                          double seconds = forever_seconds);

/// Returns a lean layout that fits the device, if it finds one.
std::optional<SizedLayout> fitting_layout(StepModel& model, const LayoutSpace& space);

}  // namespace plumbline::inline model
