#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "core/files/file_system.hpp"

// The file operations under a profile, its side files and its lock. Those that write throw
// std::system_error, which the writer turns into a message that says what was kept.

namespace plumbline::inline profile {

[[noreturn]] void throw_errno();

/// Returns nothing if the file does not exist. Throws InputError if it is unreadable, or not empty or HDF5.
std::optional<std::string> read_hdf5_file(const std::filesystem::path& file);

/// Creates an empty file with the permissions and, as far as we may, the owner of `model` if that exists.
void create_file_like(const std::filesystem::path& file, const std::filesystem::path& model);
/// Creates a folder with its parent's permissions.
void create_shared_folder(const std::filesystem::path& folder);
/// Writes into an existing empty file, and syncs it.
void fill_file(const std::filesystem::path& file, std::string_view bytes);
/// Renames and syncs the folder, so that whatever the new file supersedes may then be deleted.
void rename_durably(const std::filesystem::path& from, const std::filesystem::path& to);

/// The names in a folder. Sets `error` if there may be more.
std::vector<std::string> list_folder(const std::filesystem::path& folder, std::error_code& error);
/// The MIDDLE of each PROFILE.MIDDLE.EXTENSION beside the profile.
std::vector<std::string> list_companions(const std::filesystem::path& profile, std::string_view extension,
                                         std::error_code& error);
std::filesystem::path companion_path(const std::filesystem::path& profile, std::string_view middle,
                                     std::string_view extension);

/// Whether `new_token` could have made it.
bool is_token(std::string_view name);

/// A temporary name beside the profile. The destructor deletes whatever has that name.
class Draft {
 public:
  explicit Draft(const std::filesystem::path& profile);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Deletes the drafts of killed writers. Call it right after writing the profile, whose modification time
/// then gives the file system's own clock.
void remove_abandoned_drafts(const std::filesystem::path& profile);

}  // namespace plumbline::inline profile
