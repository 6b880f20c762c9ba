#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "workload/operations/collective.hpp"

// Which of whose elements each rank of a group ends up with.

namespace plumbline {

/// A collective, with the parts of an uneven all_to_allv.
struct Traffic {
  Collective collective;
  /// The elements that one rank sends to another. Where it is empty, all parts are equal.
  std::function<int64_t(int from, int to)> part_elements;
};

/// A stretch of one rank's input, or of the reduction of all inputs, and its place in a rank's output.
struct RoutedBlock {
  /// The sender of an incoming block, and the receiver of an outgoing one. Nothing for a reduction.
  std::optional<int> peer;
  int64_t input_first = 0;
  int64_t output_first = 0;
  int64_t elements = 0;
};

/// In the order of the output, which they cover. A rank with no peer sends to itself.
std::vector<RoutedBlock> incoming_blocks(const Traffic& traffic, int rank, int ranks);
/// For the kinds that are lists of transfers. `output_first` is not filled in.
std::vector<RoutedBlock> outgoing_blocks(const Traffic& traffic, int rank, int ranks);

int64_t input_elements(const Traffic& traffic, int rank, int ranks);
int64_t output_elements(const Traffic& traffic, int rank, int ranks);

/// Whether it is made of messages here. The other kinds are one call of a Communicator.
bool is_list_of_transfers(CollectiveKind kind);

/// Whether input and output can share a buffer.
bool has_in_place_form(CollectiveKind kind);

/// On the rank that needs the most.
int64_t traffic_memory_bytes(const Traffic& traffic, int ranks);

/// Every rank sends `elements` in all, in the ratios of `weights`, one for each rank. If they rotate, rank
/// r gives the first weight to itself and the next to rank r + 1; otherwise weight j is always rank j's.
Traffic weighted_all_to_all(const Collective& collective, const std::vector<int64_t>& weights, bool rotate);

}  // namespace plumbline
