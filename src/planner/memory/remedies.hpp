#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/memory/fit.hpp"

namespace plumbline::inline planner {

/// One change to a run.
struct Remedy {
  /// The options to add, and the options to drop besides any of the same name.
  std::vector<std::string> options;
  std::vector<std::string> dropped;
  /// What it costs, in words.
  std::string cost;
  int64_t needed_bytes = 0;
  bool fits = false;
};

/// How the user expressed the run, where that affects the result of changing one option.
struct Wording {
  /// The global batch was left out, so it grows with the devices.
  bool batch_follows_devices = false;
  /// Interleaving was given by --num-layers-per-virtual-pipeline-stage, and not by --vpp.
  bool counts_chunk_layers = false;
};

/// Returns the smallest change of each kind that makes a valid layout fit, with the cheapest kinds first. If
/// none fits, returns the one change that comes nearest.
std::vector<Remedy> find_remedies(const Job& job, const UniformLayout& layout, const FitCheck& check,
                                  const Wording& wording = {});

}  // namespace plumbline::inline planner
