#pragma once

#include <string>
#include <vector>

#include "collectives/command/request.hpp"

namespace plumbline {

/// A run of single collectives, as nccl-tests would have written it: a time is each rank's mean over the
/// iterations, reduced over the ranks as -a says.
struct NcclLog {
  CommsRequest request;
  std::vector<int64_t> process_ids;

  /// One log after another, for each collective.
  std::string text(const Run& run) const;
  /// For a run of one collective. The environment is left out.
  std::string json(const Run& run) const;
  /// Throws unless each collective gave right answers, at the busbw that the request expects.
  void judge(const Run& run) const;
};

}  // namespace plumbline
