#pragma once

#include <string>
#include <vector>

#include "profile/records.hpp"

namespace plumbline {

struct Exclusion {
  /// Slurm's name for it.
  std::string node;
  const SuspectRecord* suspect;
};

/// Few nodes without which a job meets no suspect of the run. Of a link it takes the end that has more
/// suspect links, or else the first.
std::vector<Exclusion> exclusions(const Run& run);

}  // namespace plumbline
