#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

// A side file, PROFILE.RUN.REVISION.side, is a profile of one run. Its name is never used twice, so
// whoever knows that this revision or a later one is on disk elsewhere may delete it.

namespace plumbline::inline profile {

constexpr size_t longest_run_id = 64;

/// Whether it can be part of a side file's name: letters, digits, - and _.
bool is_run_id(std::string_view id);

struct SideFile {
  std::filesystem::path path;
  std::string run_id;
  int64_t revision = 0;
  std::string bytes;
};

std::filesystem::path side_file_path(const std::filesystem::path& profile, std::string_view run_id,
                                     int64_t revision);

/// Throws std::system_error.
void write_side_file(const std::filesystem::path& profile, const SideFile& side);

/// Reads the profile's side files except `known`, latest revisions first. Read the profile after this call,
/// so that everything saved before it is in one or the other.
std::vector<SideFile> read_side_files(const std::filesystem::path& profile,
                                      std::vector<std::string>& warnings,
                                      const std::filesystem::path& known = {});

}  // namespace plumbline::inline profile
