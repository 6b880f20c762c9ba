#pragma once

#include <chrono>
#include <filesystem>
#include <string_view>
#include <thread>

namespace plumbline::inline profile {

/// The lock for replacing a profile. It uses only rename, since NFS and Lustre often lack file locks.
///
/// The lock is the folder PROFILE.lock while it holds a file, and that file becomes the next profile.
/// So breaking a lock is always safe: with the file gone, its owner has nothing to publish. The owner
/// keeps touching the file, and a waiter breaks the lock once it has seen no change for `stale_after`.
/// No two clocks are compared.
class ProfileLock {
 public:
  using Clock = std::chrono::steady_clock;

  /// Waits for the lock. Throws RunError at the deadline, or std::system_error.
  ProfileLock(const std::filesystem::path& profile, Clock::duration stale_after, Clock::time_point deadline);
  ~ProfileLock();
  ProfileLock(const ProfileLock&) = delete;
  ProfileLock& operator=(const ProfileLock&) = delete;

  /// Replaces the profile, which also unlocks. It returns false if the lock was broken, and the caller must
  /// then lock and read again. Throws std::system_error.
  bool publish(std::string_view bytes);

 private:
  bool try_to_take();

  std::filesystem::path profile_;
  std::filesystem::path folder_;
  std::filesystem::path next_profile_;
  std::jthread heartbeat_;
};

}  // namespace plumbline::inline profile
