#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "acceptance/allocation.hpp"
#include "acceptance/standards.hpp"
#include "core/cli/options.hpp"
#include "core/clock.hpp"
#include "harness/launch/machine.hpp"

namespace plumbline::inline clusterbench {

struct AcceptRequest {
  bool is_quick = false;
  /// The checks are repeated until this has passed.
  double duration_seconds = 0;
  /// After this time, no further check or round of links starts.
  double limit_seconds = forever_seconds;
  Allocation allocation;
  std::optional<int64_t> partners;
  int64_t gemm_size = 0;
  /// The sizes for the link test and for the collectives.
  int64_t message_bytes = 0;
  int64_t collective_bytes = 0;
  std::vector<std::string> rails;
  std::optional<std::filesystem::path> junit_file;
  /// Ranks write their status here in a hang. It is the profile's folder.
  std::filesystem::path notes_folder;
  /// Only rank 0 has the floors of --baseline and --expect.
  Standards standards;
};

std::vector<Option> accept_options();

/// Throws InputError.
AcceptRequest read_accept_request(const Arguments& arguments, const Machine& machine);

/// The sizes that are stored with the run. A baseline must have been measured at the same sizes.
std::string sizes_document(const AcceptRequest& request);

}  // namespace plumbline::inline clusterbench
