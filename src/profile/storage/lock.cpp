#include "profile/storage/lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <condition_variable>
#include <mutex>

#include "core/error.hpp"
#include "profile/storage/disk.hpp"

namespace plumbline::inline profile {
namespace {

namespace fs = std::filesystem;

constexpr auto poll_interval = std::chrono::milliseconds(10);
constexpr int heartbeats_before_stale = 8;

/// What a waiter can see of the lock's owner. Any change shows that the owner is alive.
struct OwnerState {
  std::string name;
  fs::file_time_type touched;

  bool operator==(const OwnerState&) const = default;
};

std::optional<OwnerState> look_at_owner(const fs::path& folder) {
  std::error_code ignored;
  const std::vector<std::string> names = list_folder(folder, ignored);
  if (names.empty()) {
    return std::nullopt;
  }
  const fs::path file = folder / names.front();
  // Opening makes an NFS client ask the server, in place of trusting the attributes that it has cached.
  if (const int descriptor = open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); descriptor >= 0) {
    close(descriptor);
  }
  return OwnerState{names.front(), fs::last_write_time(file, ignored)};
}

bool means_gone(int error) { return error == ENOENT || error == ESTALE; }

[[noreturn]] void refuse_foreign(const fs::path& folder) {
  throw RunError("{} is in the way and is not Plumbline's; move it", folder.string());
}

void break_lock(const fs::path& profile, const fs::path& folder, const std::string& owner) {
  if (!is_token(owner)) {
    refuse_foreign(folder);
  }
  // The file is moved out first, because NFS keeps an open, deleted file in its folder under another name.
  const Draft discarded(profile);
  if (rename((folder / owner).c_str(), discarded.path().c_str()) != 0 && !means_gone(errno)) {
    throw_errno();
  }
}

void keep_touching(const std::stop_token& stop, const fs::path& file, ProfileLock::Clock::duration interval) {
  std::mutex mutex;
  std::condition_variable_any sleeper;
  std::unique_lock held(mutex);
  while (!sleeper.wait_for(held, stop, interval, [&] { return stop.stop_requested(); })) {
    utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
  }
}

}  // namespace

ProfileLock::ProfileLock(const fs::path& profile, Clock::duration stale_after, Clock::time_point deadline)
    : profile_(profile), folder_(profile.string() + ".lock"), next_profile_(folder_ / new_token()) {
  std::optional<OwnerState> last_seen;
  Clock::time_point unchanged_since = Clock::now();
  while (true) {
    if (Clock::now() > deadline) {
      throw RunError("other writers have kept {} for too long", folder_.string());
    }
    const std::optional<OwnerState> owner = look_at_owner(folder_);
    if (!owner && try_to_take()) {
      break;
    }
    if (owner != last_seen) {
      last_seen = owner;
      unchanged_since = Clock::now();
    } else if (owner && Clock::now() - unchanged_since > stale_after) {
      break_lock(profile_, folder_, owner->name);
    }
    std::this_thread::sleep_for(poll_interval);
  }
  heartbeat_ = std::jthread(keep_touching, next_profile_, stale_after / heartbeats_before_stale);
}

ProfileLock::~ProfileLock() {
  unlink(next_profile_.c_str());
  // This fails harmlessly if the folder already belongs to the next owner.
  rmdir(folder_.c_str());
}

bool ProfileLock::try_to_take() {
  const Draft draft(profile_);
  create_shared_folder(draft.path());
  create_file_like(draft.path() / next_profile_.filename(), profile_);
  // A folder can be renamed onto another only if that one is empty.
  if (rename(draft.path().c_str(), folder_.c_str()) == 0) {
    return true;
  }
  if (errno == ENOTDIR) {
    refuse_foreign(folder_);
  }
  if (errno != ENOTEMPTY && errno != EEXIST && !means_gone(errno)) {
    throw_errno();
  }
  // NFS reports a failure when it repeats a rename that worked.
  return access(next_profile_.c_str(), F_OK) == 0;
}

bool ProfileLock::publish(std::string_view bytes) {
  try {
    fill_file(next_profile_, bytes);
    rename_durably(next_profile_, profile_);
    return true;
  } catch (const std::system_error& failure) {
    if (means_gone(failure.code().value())) {
      return false;
    }
    throw;
  }
}

}  // namespace plumbline::inline profile
