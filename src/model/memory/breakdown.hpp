#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "model/memory/memory.hpp"

namespace plumbline::inline model {

struct ModuleMemory : StateBytes {
  int64_t parameters = 0;
  /// The bytes that are kept for the backward pass, at the stage's peak.
  int64_t activation_bytes = 0;
};

/// What a StageMemory is made of.
struct StageBreakdown {
  /// Indexed by Module. A tied embedding table counts with the first module that uses it.
  std::array<ModuleMemory, module_count> modules;
  /// The inputs that full recompute keeps of one micro-batch, and the bytes of all in flight.
  int64_t checkpoints = 0;
  int64_t checkpoint_bytes = 0;
  /// The micro-batches that each chunk holds at the peak.
  std::vector<int64_t> in_flight;
};

StageBreakdown break_down(const Job& job, const Step& step, int64_t stage);

}  // namespace plumbline::inline model
