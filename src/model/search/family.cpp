#include "model/search/family.hpp"

#include <algorithm>
#include <cmath>

#include "model/memory/memory.hpp"

namespace plumbline {
namespace {

BlockFloor dearest_block() { return {infinity, infinity, infinity, infinity, {}, infinity, infinity}; }

void lower_to(BlockFloor& least, const BlockFloor& block) {
  least.forward_seconds = std::min(least.forward_seconds, block.forward_seconds);
  least.backward_seconds = std::min(least.backward_seconds, block.backward_seconds);
  least.kept_bytes = std::min(least.kept_bytes, block.kept_bytes);
  least.state_bytes = std::min(least.state_bytes, block.state_bytes);
  least.rebuilt_bytes = std::min(least.rebuilt_bytes, block.rebuilt_bytes);
}

struct Allowance {
  /// For one micro-batch.
  double seconds;
  double bytes;
};

/// What is left for layers beside the embedding and the head.
Allowance after_ends(Allowance allowance, const ModelFloor& floor, int64_t rank, int64_t pp) {
  if (rank == 0) {
    allowance = {allowance.seconds - floor.embedding.seconds(),
                 allowance.bytes - floor.embedding.state_bytes};
  }
  if (rank == pp - 1) {
    allowance = {allowance.seconds - floor.head.seconds(),
                 allowance.bytes - floor.head.state_bytes - floor.head.kept_bytes};
  }
  return allowance;
}

/// With the best mixture of plain and recomputed layers.
double layers_within(Allowance allowance, const BlockFloor& plain, const BlockFloor& saving,
                     double in_flight) {
  const double plain_bytes = plain.state_bytes + in_flight * plain.kept_bytes;
  const double saved_bytes = in_flight * std::max(0.0, plain.kept_bytes - saving.kept_bytes);
  const double added_seconds = std::max(0.0, saving.seconds() - plain.seconds());
  const double layers = std::min(plain.seconds() > 0 ? allowance.seconds / plain.seconds() : infinity,
                                 allowance.bytes / std::max(plain_bytes - saved_bytes, 1.0));
  if (saved_bytes == 0 || added_seconds == 0 || std::isinf(allowance.seconds)) {
    return layers;
  }
  return std::min(layers, (allowance.bytes * added_seconds + allowance.seconds * saved_bytes) /
                              (plain_bytes * added_seconds + plain.seconds() * saved_bytes));
}

}  // namespace

bool Family::may_end_by(double seconds, const Floors& floors, int64_t inner_layers) const {
  const auto calls = static_cast<double>(micro_batches);
  if (calls * floors.total_seconds(plain) / static_cast<double>(layout.pp) > seconds) {
    return false;
  }
  // Layers of a rare kind are left out, and the others stand for each other.
  BlockFloor usual = dearest_block();
  BlockFloor usual_saving = dearest_block();
  const auto& counts = floors.layer_counts();
  const int64_t layers = counts[0] + counts[1] + counts[2] + counts[3];
  int64_t rare_layers = 0;
  for (size_t kind = 0; kind < layer_kind_count; ++kind) {
    if (4 * counts.at(kind) < layers) {
      rare_layers += counts.at(kind);
    } else {
      lower_to(usual, plain.layers.at(kind));
      lower_to(usual_saving, saving.layers.at(kind));
    }
  }
  constexpr double rounding = 1e-6;
  double held_layers = 0;
  for (int64_t rank = 0; rank < layout.pp; ++rank) {
    const double wait_seconds =
        static_cast<double>(std::max<int64_t>((rank - 1) * inner_layers - rare_layers, 0)) * usual.seconds();
    const Allowance left = after_ends({(seconds - wait_seconds) / calls, room_bytes}, plain, rank, layout.pp);
    if (left.seconds < 0 || left.bytes < 0) {
      return false;
    }
    held_layers += std::floor(layers_within(left, usual, usual_saving,
                                            static_cast<double>(std::min(micro_batches, layout.pp - rank))) +
                              rounding);
  }
  return held_layers >= static_cast<double>(layers - rare_layers);
}

SplitBounds::SplitBounds(const Family& family, Pipeline empty, const KindCounts& kind_counts)
    : family_(family),
      empty_(std::move(empty)),
      filled_(empty_),
      kind_counts_(kind_counts),
      cheapest_layer_(dearest_block()),
      in_flight_(empty_.chunks.size()) {
  for (size_t kind = 0; kind < layer_kind_count; ++kind) {
    if (kind_counts.back().at(kind) > 0) {
      kinds_.push_back(kind);
      lower_to(cheapest_layer_, family.plain.layers.at(kind));
      lower_to(cheapest_layer_, family.saving.layers.at(kind));
    }
  }
  const int64_t vpp = empty_.chunks_per_stage();
  for (int64_t rank = 0; rank < empty_.stages; ++rank) {
    const StageSchedule schedule(rank, empty_.stages, empty_.micro_batches, vpp, empty_.interleave_group);
    const auto held = passes_in_flight({.forward_passes = schedule.most_in_flight()}, schedule, vpp);
    for (int64_t chunk = 0; chunk < vpp; ++chunk) {
      in_flight_[chunk * empty_.stages + rank] = static_cast<double>(held[chunk]);
    }
  }
}

bool SplitBounds::may_hold(int64_t rank, int64_t layers, double seconds) const {
  const Allowance left = after_ends({seconds / static_cast<double>(empty_.micro_batches), family_.room_bytes},
                                    family_.plain, rank, empty_.stages);
  const auto count = static_cast<double>(layers);
  const double least_in_flight = in_flight_[in_flight_.size() - empty_.stages + rank];
  return count * cheapest_layer_.seconds() <= left.seconds &&
         count * (cheapest_layer_.state_bytes + least_in_flight * cheapest_layer_.kept_bytes) <= left.bytes;
}

template <typename Add>
void SplitBounds::for_each_block(const std::vector<int64_t>& chunks, int64_t recomputed,
                                 const Add& add) const {
  add(0, family_.plain.embedding, 1);
  int64_t first = 0;
  for (size_t chunk = 0; chunk < chunks.size(); first += chunks[chunk++]) {
    const auto& before = kind_counts_[first];
    const auto& between = kind_counts_[first + std::min(recomputed, chunks[chunk])];
    const auto& after = kind_counts_[first + chunks[chunk]];
    for (const size_t kind : kinds_) {
      if (recomputed > 0) {
        add(chunk, family_.saving.layers[kind], between[kind] - before[kind]);
      }
      add(chunk, family_.plain.layers[kind], after[kind] - between[kind]);
    }
  }
  add(chunks.size() - 1, family_.plain.head, 1);
}

double SplitBounds::workspace_bytes(int64_t end_layer, int64_t layers, int64_t recomputed) const {
  if (layers == 0) {
    return 0;
  }
  const auto kind = *std::ranges::find_if(
      kinds_, [&](size_t each) { return kind_counts_[end_layer][each] > kind_counts_[end_layer - 1][each]; });
  const BlockFloor& last = (recomputed >= layers ? family_.saving : family_.plain).layers[kind];
  const Recompute& recompute = family_.layout.recompute;
  if (recompute.method != RecomputeMethod::uniform) {
    return last.workspace_bytes;
  }
  // The layers that share the first checkpoint are rebuilt together, once the later checkpoints are gone.
  return std::max(last.workspace_bytes,
                  static_cast<double>(std::min(recompute.layers, layers)) * cheapest_layer_.rebuilt_bytes -
                      static_cast<double>((layers + recompute.layers) * recompute.layers) * last.kept_bytes);
}

bool SplitBounds::may_fit(const std::vector<int64_t>& chunks, int64_t recomputed) {
  chunk_bytes_.assign(chunks.size(), 0);
  for_each_block(chunks, recomputed, [&](size_t chunk, const BlockFloor& block, double repeats) {
    chunk_bytes_[chunk] += repeats * (block.state_bytes + in_flight_[chunk] * block.kept_bytes);
  });
  const size_t stages = empty_.stages;
  int64_t end_layer = 0;
  for (size_t chunk = 0; chunk < chunks.size(); ++chunk) {
    end_layer += chunks[chunk];
    chunk_bytes_[chunk] += chunk >= stages ? chunk_bytes_[chunk - stages] : 0;
    if (chunk + stages < chunks.size()) {
      continue;
    }
    const double running_bytes = chunk + 1 == chunks.size()
                                     ? family_.plain.head.workspace_bytes
                                     : workspace_bytes(end_layer, chunks[chunk], recomputed);
    if (chunk_bytes_[chunk] + running_bytes > family_.room_bytes) {
      return false;
    }
  }
  return true;
}

double SplitBounds::least_seconds(const std::vector<int64_t>& chunks, int64_t recomputed) {
  filled_.chunks = empty_.chunks;
  for_each_block(chunks, recomputed, [&](size_t chunk, const BlockFloor& block, double repeats) {
    filled_.chunks[chunk].forward_seconds += repeats * block.forward_seconds;
    filled_.chunks[chunk].backward_seconds += repeats * block.backward_seconds;
  });
  return pipeline_lower_bound(filled_);
}

}  // namespace plumbline
