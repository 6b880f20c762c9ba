#pragma once

#include "collectives/command/request.hpp"

namespace plumbline {

/// Whether -i holds PARAM's element counts for all_to_allv, and not nccl-tests' step.
bool has_element_splits(const Arguments& arguments);

/// Fills in the sizes, once the rest of the request is known.
void read_sizes(const Arguments& arguments, const Machine& machine, CommsRequest& request);

/// The request's collectives of one kind, by type, operator and size. Sizes are rounded down to whole
/// elements for each of `parts` ranks, but never to none.
std::vector<Collective> sweep_of(const CommsRequest& request, CollectiveKind kind, int64_t parts,
                                 bool in_place);

}  // namespace plumbline
