#include "gguf_fit/placement/llama_cpp_search.hpp"

#include <algorithm>
#include <limits>

namespace plumbline {
namespace {

using Rooms = std::vector<int64_t>;

/// The last value from `low` to `high` that passes, where `low` does, and none passes after one that fails.
template <typename Test>
int64_t last_passing(int64_t low, int64_t high, const Test& passes) {
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (passes(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

/// The earliest layer, down to `floor`, at which a run with the share's end can begin.
std::optional<int64_t> earliest_begin(const LlamaCppBuffers& buffers, GpuShare share, int64_t floor,
                                      int64_t room_bytes) {
  std::optional<int64_t> earliest;
  // A longer run can need less than a shorter, since it borrows less.
  for (share.begin = share.end; share.begin >= floor && buffers.weights_and_cache_bytes(share) <= room_bytes;
       --share.begin) {
    if (buffers.gpu_load(share).bytes() <= room_bytes) {
      earliest = share.begin;
    }
  }
  return earliest;
}

/// Fills the GPUs from the last, trying each as the lead. That places the most: a GPU that takes all it can
/// leaves no more to those before it.
Offload filled(const LlamaCppBuffers& buffers, const Rooms& rooms, int64_t floor, int64_t cpu_moe) {
  Offload best{Rooms(rooms.size())};
  Offload offload{Rooms(rooms.size()), cpu_moe};
  GpuShare share{.end = buffers.model().layers(), .cpu_moe = cpu_moe, .is_pipelined = floor + cpu_moe == 0};
  for (size_t gpu = rooms.size(); gpu-- > 0;) {
    share.is_lead = true;
    const auto begin = earliest_begin(buffers, share, floor, rooms[gpu]);
    if (begin && buffers.model().layers() - *begin > best.layers()) {
      best = offload;
      best.split[gpu] = share.end - *begin;
      best.lead = gpu;
    }
    share.is_lead = false;
    offload.split[gpu] = share.end - earliest_begin(buffers, share, floor, rooms[gpu]).value_or(share.end);
    share.end -= offload.split[gpu];
  }
  return best;
}

std::optional<Offload> on_one_gpu(const LlamaCppBuffers& buffers, const Rooms& rooms, int64_t layers,
                                  int64_t cpu_moe) {
  Offload offload{Rooms(rooms.size()), cpu_moe,
                  static_cast<size_t>(std::ranges::max_element(rooms) - rooms.begin())};
  offload.split[offload.lead] = layers;
  return buffers.gpu_loads(offload)[offload.lead].bytes() <= rooms[offload.lead] ? std::optional(offload)
                                                                                 : std::nullopt;
}

bool fits_whole(const LlamaCppBuffers& buffers, const Rooms& rooms) {
  const int64_t layers = buffers.model().layers();
  return on_one_gpu(buffers, rooms, layers, 0) || filled(buffers, rooms, 0, 0).layers() == layers;
}

Offload evened(const LlamaCppBuffers& buffers, const Rooms& rooms, int64_t layers, int64_t cpu_moe) {
  if (auto alone = on_one_gpu(buffers, rooms, layers, cpu_moe)) {
    return *alone;
  }
  const auto sparing = [&](int64_t spare_bytes) {
    Rooms smaller_rooms = rooms;
    for (int64_t& room : smaller_rooms) {
      room -= spare_bytes;
    }
    return filled(buffers, smaller_rooms, buffers.model().layers() - layers, cpu_moe);
  };
  return sparing(last_passing(0, std::ranges::max(rooms),
                              [&](int64_t spare_bytes) { return sparing(spare_bytes).layers() == layers; }));
}

}  // namespace

Offload best_offload(const LlamaCppBuffers& buffers, const Serving& serving, const Rooms& room_bytes) {
  const LlamaCppModel& model = buffers.model();
  const int64_t most = std::min(model.layers(), serving.max_layers.value_or(model.layers()));
  if (room_bytes.empty()) {
    return {};
  }
  if (most == model.layers() && fits_whole(buffers, room_bytes)) {
    return evened(buffers, room_bytes, most, 0);
  }
  const int64_t floor = model.layers() - most;
  Offload best = filled(buffers, room_bytes, std::max<int64_t>(floor, 1), 0);
  for (int64_t cpu_moe = 1; serving.may_move_experts && cpu_moe < model.layers() && best.layers() < most;
       ++cpu_moe) {
    if (model.blocks[cpu_moe - 1].experts.bytes.on_gpu > 0) {
      Offload offload = filled(buffers, room_bytes, floor, cpu_moe);
      if (offload.layers() > best.layers()) {
        best = std::move(offload);
      }
    }
  }
  return best.layers() == 0 ? best : evened(buffers, room_bytes, best.layers(), best.cpu_moe);
}

std::optional<int64_t> longest_whole_context(const LlamaCppModel& model, Serving serving,
                                             Count projector_bytes, const Rooms& room_bytes) {
  const auto fits = [&](int64_t context) {
    serving.context = context;
    return fits_whole(LlamaCppBuffers(model, serving, projector_bytes), room_bytes);
  };
  if (room_bytes.empty() || !fits(1)) {
    return std::nullopt;
  }
  // llama.cpp takes the tokens of all sequences as one 32-bit number.
  return last_passing(1, std::min(longest_context, std::numeric_limits<int32_t>::max() / serving.parallel),
                      fits);
}

}  // namespace plumbline
