#include "core/files/file_system.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

#include "core/text.hpp"

namespace plumbline::inline core {
namespace {

namespace fs = std::filesystem;

bool is_descriptor_entry(const fs::path& file) {
  std::error_code ignored;
  const fs::path folder = fs::canonical(file.parent_path(), ignored);
  return folder.filename() == "fd" && folder.string().starts_with("/proc/");
}

fs::path follow_links(const fs::path& file, bool stops_at_descriptor) {
  constexpr int most_links = 40;
  std::error_code error;
  fs::path target = fs::absolute(file, error);
  for (int links = 0; links < most_links && fs::is_symlink(target, error); ++links) {
    if (stops_at_descriptor && is_descriptor_entry(target)) {
      break;
    }
    target = target.parent_path() / fs::read_symlink(target, error);
  }
  return target;
}

/// In a sticky folder such as /tmp, a file can be writable and yet not ours to replace.
bool is_protected_by_sticky_folder(const fs::path& file) {
  struct stat own{};
  struct stat folder{};
  const uid_t user = geteuid();
  return stat(file.c_str(), &own) == 0 && stat(file.parent_path().c_str(), &folder) == 0 &&
         (folder.st_mode & S_ISVTX) != 0 && user != 0 && user != own.st_uid && user != folder.st_uid;
}

}  // namespace

bool has_profile_ending(const fs::path& file) {
  const std::string ending = lower_case(file.extension().string());
  return ending == ".h5" || ending == ".hdf5";
}

fs::path behind_symbolic_links(const fs::path& file) { return follow_links(file, false); }

bool names_descriptor(const fs::path& file) { return is_descriptor_entry(follow_links(file, true)); }

std::optional<int> own_descriptor(const fs::path& file) {
  const fs::path entry = follow_links(file, true);
  const std::optional<int64_t> number = to_integer(entry.filename().string());
  std::error_code absent;
  return number && *number == static_cast<int>(*number) &&
                 fs::equivalent(entry.parent_path(), "/proc/self/fd", absent)
             ? std::optional(static_cast<int>(*number))
             : std::nullopt;
}

std::string obstacle_to_replacing(const fs::path& file) {
  const fs::path target = behind_symbolic_links(file);
  if (std::error_code ignored; fs::is_directory(target, ignored)) {
    return "it is a folder";
  }
  // It must be readable too, since we first check that it is not an HDF5 file.
  if (access(target.c_str(), R_OK | W_OK) != 0 && errno != ENOENT) {
    return std::strerror(errno);
  }
  if (access((target.parent_path() / ".").c_str(), W_OK | X_OK) != 0) {
    return errno == ENOENT ? "its folder does not exist" : std::strerror(errno);
  }
  return is_protected_by_sticky_folder(target) ? "in that folder only its owner may replace it" : "";
}

void copy_access(const fs::path& model, int descriptor, mode_t added_mode) {
  struct stat facts{};
  if (stat(model.c_str(), &facts) != 0) {
    return;
  }
  // Only root may give a file away, and some file systems have no owners, modes or access lists.
  const bool keeps_group = fchown(descriptor, facts.st_uid, facts.st_gid) == 0 ||
                           fchown(descriptor, static_cast<uid_t>(-1), facts.st_gid) == 0;
  constexpr const char* list_name = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t list_bytes = keeps_group ? getxattr(model.c_str(), list_name, list.data(), list.size()) : 0;
  if (list_bytes > 0) {
    fsetxattr(descriptor, list_name, list.data(), static_cast<size_t>(list_bytes), 0);
  } else {
    // It may have inherited one from its folder.
    fremovexattr(descriptor, list_name);
  }
  mode_t mode = facts.st_mode & (S_ISDIR(facts.st_mode) ? 07777 : 0777);
  if (!keeps_group) {
    // A new group moves users between "group" and "other", so each gets only the rights that both had.
    const mode_t common = mode & (mode >> 3) & S_IRWXO;
    mode = (mode & ~mode_t{S_IRWXG | S_IRWXO}) | (common << 3) | common;
  }
  fchmod(descriptor, mode | added_mode);
}

int open_new_file_like(const fs::path& file, const fs::path& model) {
  const bool has_model = access(model.c_str(), F_OK) == 0;
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, has_model ? 0600 : 0666);
  if (descriptor >= 0 && has_model) {
    copy_access(model, descriptor);
  }
  return descriptor;
}

std::string new_token() {
  std::random_device entropy("/dev/urandom");
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

}  // namespace plumbline::inline core
