#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "model/memory/fit.hpp"

namespace plumbline::inline planner {

/// One change to a run.
struct Remedy {
  /// The words to give, and the options that they replace, beside any of the same name.
  std::vector<std::string> options;
  std::vector<std::string> dropped;
  /// What it costs, in words.
  std::string cost;
  int64_t needed_bytes = 0;
  bool fits = false;
};

/// How the run was asked for, where that decides what a change of one option leads to.
struct Wording {
  /// The global batch was left out, so it grows with the devices.
  bool batch_follows_devices = false;
  /// Interleaving was given by --num-layers-per-virtual-pipeline-stage, and not by --vpp.
  bool counts_chunk_layers = false;
};

/// For each kind of change, the smallest that makes a valid layout fit, the kinds that cost least coming
/// first. If none does, the one change that comes nearest.
std::vector<Remedy> find_remedies(const Job& job, const UniformLayout& layout, const FitCheck& check,
                                  const Wording& wording = {});

}  // namespace plumbline::inline planner
