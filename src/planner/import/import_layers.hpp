#pragma once

#include <string>
#include <vector>

#include "formats/logs/log_run.hpp"

namespace plumbline::inline planner {

struct ImportedLayers {
  /// Each run's source is already set.
  std::vector<LogRun> runs;
  /// The paths that are not layer profiles.
  std::vector<std::string> logs;
  std::vector<std::string> warnings;
};

/// Reads those of `paths` that are Metis's or Sailor's layer profiles, or folders of them. Throws InputError.
ImportedLayers read_layer_profiles(const std::vector<std::string>& paths);

}  // namespace plumbline::inline planner
