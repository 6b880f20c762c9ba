#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "acceptance/links/silence.hpp"
#include "harness/session.hpp"

namespace plumbline {

/// Names what holds a job up. The ranks are then inside calls that never return, so each one's supervisor
/// leaves a note in a shared folder at half of the timeout, and rank 0's reads them at three quarters.
class StallWatch {
 public:
  /// Every rank makes it together. `record` is called on rank 0's supervisor, and then the job is ended.
  StallWatch(const Session& session, const std::filesystem::path& folder,
             std::function<void(const std::vector<Finding>&)> record);
  ~StallWatch() { services_.supervisor.observe({}); }
  StallWatch(const StallWatch&) = delete;
  StallWatch& operator=(const StallWatch&) = delete;

  /// For a rank that has met an error: puts it in the note, and waits for the job's end. It returns only if
  /// there is no timeout or no other rank.
  void wait_with(const std::string& error);

 private:
  void observe(const Stall& stall);
  void leave_note(const Stall& stall);
  std::vector<Finding> read_notes(const Stall& stall) const;
  std::filesystem::path note_of(int rank) const { return notes_ / std::to_string(rank); }

  const Session::Services& services_;
  std::function<void(const std::vector<Finding>&)> record_;
  int rank_;
  /// It speaks if rank 0 is the one that hangs.
  int deputy_ = 1;
  std::filesystem::path notes_;
  /// Not empty for each rank that shares the folder with rank 0.
  std::vector<std::string> can_be_heard_;
  std::mutex mutex_;
  std::string error_;
  std::string written_note_;
};

}  // namespace plumbline
