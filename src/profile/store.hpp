#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <string>

#include "core/error.hpp"
#include "profile/records.hpp"

namespace plumbline::inline profile {

/// The present time in the form of Run::started.
std::string utc_timestamp();
/// The id is unique across hosts and processes, safe in a file name, and short enough to type.
std::string new_run_id();

enum class Samples { load, leave_out };

/// Reads a profile together with the side files of runs that were killed or are still going. Throws
/// InputError if it is missing, damaged, no profile, or of a newer format.
Profile read_profile(const std::filesystem::path& file, Samples samples = Samples::load);

/// Throws InputError unless `file` is a profile, or is absent or empty, and can be written. Changes nothing.
void check_appendable(const std::filesystem::path& file);

struct SideFile;

/// Adds one run to a profile, never changing a file in place. One thread at a time may use it.
class ProfileWriter {
 public:
  /// Creates an empty profile if there is none. Throws as `check_appendable` does, or RunError. Another
  /// writer's lock is broken after `stale_lock_age` without a heartbeat.
  explicit ProfileWriter(const std::filesystem::path& file,
                         std::chrono::milliseconds stale_lock_age = std::chrono::seconds(3));

  /// Saves the run so far to a side file, which readers include. It takes no lock. Throws RunError.
  void checkpoint(const Run& run);

  /// Merges the run, and any side files, into the profile. Throws RunError and leaves the profile as it was.
  void commit(const Run& run);

 private:
  SideFile save_side_file(const Run& run);
  /// Describes the exception that is being handled.
  RunError failure_to_save(const Run& run) const;

  std::filesystem::path file_;
  std::chrono::milliseconds stale_lock_age_;
  int64_t revision_ = 0;
  /// The latest side file that this writer saved for each run id.
  std::map<std::string, std::filesystem::path> side_files_;
};

}  // namespace plumbline::inline profile
