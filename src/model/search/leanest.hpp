#pragma once

#include <optional>

#include "model/search/search.hpp"

// For a job that does not fit: how near it comes, and how many devices it takes. Nothing here is priced.

namespace plumbline::inline model {

/// The layout that needs the least memory, among those with the least micro-batch, the most recompute and
/// sharding that the space allows, and no more interleaving than it asks for. Nothing if none is valid.
std::optional<SizedLayout> leanest_layout(StepModel& model, const LayoutSpace& space);

/// Such a layout on the fewest devices, above the space's, with which it fits. Beyond a node it tries whole
/// nodes, in steps of at most 2%.
std::optional<SizedLayout> fewest_devices(StepModel& model, LayoutSpace space);

}  // namespace plumbline::inline model
