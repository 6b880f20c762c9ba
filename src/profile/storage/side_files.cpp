#include "profile/storage/side_files.hpp"

#include <algorithm>
#include <functional>
#include <set>

#include "core/error.hpp"
#include "core/text.hpp"
#include "profile/storage/disk.hpp"

namespace plumbline::inline profile {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view side_extension = "side";

/// Lists the side files without reading them.
std::vector<SideFile> list_side_files(const fs::path& profile, std::error_code& error) {
  std::vector<SideFile> sides;
  for (const std::string& middle : list_companions(profile, side_extension, error)) {
    const size_t dot = middle.find('.');
    const std::string id = middle.substr(0, dot);
    const auto revision = dot == std::string::npos ? std::nullopt : to_integer(middle.substr(dot + 1));
    if (is_run_id(id) && revision && *revision > 0) {
      sides.push_back({companion_path(profile, middle, side_extension), id, *revision});
    }
  }
  return sides;
}

}  // namespace

bool is_run_id(std::string_view id) {
  const auto is_allowed = [](char letter) {
    return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= '0' && letter <= '9') || letter == '-' || letter == '_';
  };
  return !id.empty() && id.size() <= longest_run_id && std::ranges::all_of(id, is_allowed);
}

fs::path side_file_path(const fs::path& profile, std::string_view run_id, int64_t revision) {
  return companion_path(profile, fmt::format("{}.{}", run_id, revision), side_extension);
}

void write_side_file(const fs::path& profile, const SideFile& side) {
  const Draft draft(profile);
  create_file_like(draft.path(), profile);
  fill_file(draft.path(), side.bytes);
  rename_durably(draft.path(), side.path);
}

std::vector<SideFile> read_side_files(const fs::path& profile, std::vector<std::string>& warnings,
                                      const fs::path& known) {
  // A file that vanishes has been merged, or replaced by a later one that the next listing shows. There
  // are at least two listings, since one of a large folder can miss both the old name and the new.
  constexpr int most_listings = 100;
  std::vector<SideFile> sides;
  std::set<fs::path> seen = {known};
  std::error_code error;
  bool settled = false;
  for (int listing = 1; listing <= most_listings && !settled; ++listing) {
    settled = listing > 1;
    for (SideFile& side : list_side_files(profile, error)) {
      if (!seen.insert(side.path).second) {
        continue;
      }
      try {
        if (std::optional<std::string> bytes = read_hdf5_file(side.path)) {
          side.bytes = std::move(*bytes);
          sides.push_back(std::move(side));
        } else {
          settled = false;
        }
      } catch (const InputError& unreadable) {
        warnings.push_back(fmt::format("left out a side file: {}", unreadable.what()));
      }
    }
  }
  if (!settled || (error && error != std::errc::no_such_file_or_directory)) {
    warnings.push_back(fmt::format("unfinished runs may be missing: cannot list the side files of {}: {}",
                                   profile.string(), error ? error.message() : "they keep changing"));
  }
  std::ranges::sort(sides, std::greater(), &SideFile::revision);
  return sides;
}

}  // namespace plumbline::inline profile
