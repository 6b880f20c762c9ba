#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// What the writers of profiles and of other outputs share: where a name leads, and who may use a file.

namespace plumbline::inline core {

constexpr std::string_view hdf5_signature = "\x89HDF\r\n\x1a\n";

/// Whether it ends in .h5 or .hdf5.
bool has_profile_ending(const std::filesystem::path& file);

/// The absolute path of the file itself, even if the last link to it dangles.
std::filesystem::path behind_symbolic_links(const std::filesystem::path& file);

/// Whether it stands for a process's open descriptor, as /dev/stdout and /dev/fd/3 do, or is a link to one.
bool names_descriptor(const std::filesystem::path& file);
/// The number of that descriptor, if the process is this one.
std::optional<int> own_descriptor(const std::filesystem::path& file);

/// Why `file` could not be created, or replaced by renaming. Empty if it could.
std::string obstacle_to_replacing(const std::filesystem::path& file);

/// Gives an open file the permissions of `model` with `added_mode`, its access list and, as far as we may,
/// its owner and group. Nobody else gains access that `model` denies them.
void copy_access(const std::filesystem::path& model, int descriptor, mode_t added_mode = 0);

/// Creates a file with the access of `model`, if that exists. Returns a descriptor to write to, or -1 with
/// errno set.
int open_new_file_like(const std::filesystem::path& file, const std::filesystem::path& model);

/// Sixteen random hexadecimal digits.
std::string new_token();

}  // namespace plumbline::inline core
