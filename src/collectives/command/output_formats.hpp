#pragma once

#include <string>
#include <vector>

#include "collectives/command/request.hpp"

namespace plumbline::inline collectives {

/// Writes a run of single collectives as nccl-tests would. A time is each rank's mean over the iterations,
/// reduced over the ranks as -a says.
struct NcclLog {
  CommsRequest request;
  std::vector<int64_t> process_ids;

  /// The text has one log for each collective.
  std::string text(const Run& run) const;
  /// The run must be of one collective. Unlike nccl-tests, this leaves the environment out.
  std::string json(const Run& run) const;
  /// Throws if a collective was not measured, or its busbw is below NCCL_TESTS_MIN_BW.
  void judge(const Run& run) const;
};

/// The run as the COMMS-RES lines of PARAM's comms.py. Percentiles are over the ranks' means.
std::string param_text(const Run& run, const CommsRequest& request);

}  // namespace plumbline::inline collectives
