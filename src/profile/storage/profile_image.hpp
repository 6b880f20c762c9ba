#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "profile/records.hpp"
#include "profile/storage/hdf5_image.hpp"
#include "profile/store.hpp"

namespace plumbline::inline profile {

/// A whole profile or side file in memory. Damaged contents throw InputError.
class ProfileImage {
 public:
  /// `source` names the file in errors. Empty `bytes` create a profile with no runs.
  ProfileImage(std::string bytes, std::string source, hdf5::Access access);
  /// Opens the file on disk for reading, without loading it.
  explicit ProfileImage(const std::filesystem::path& file);

  std::vector<std::string> run_ids() const;
  /// Returns 0 for a run that is not in this image.
  int64_t revision(const std::string& id) const;
  Run read(const std::string& id, Samples samples) const;

  /// These three throw RunError.
  void add(const Run& run, int64_t revision);
  /// Copies the run from `other`, replacing any run with this id.
  void copy_run(const ProfileImage& other, const std::string& id);
  std::string take_bytes() { return image_->take_bytes(); }

 private:
  hdf5::Group runs() const;
  void check_format() const;
  template <typename Read>
  auto reporting_damage(const Read& read) const;

  std::string source_;
  std::unique_ptr<hdf5::Image> image_;
};

}  // namespace plumbline::inline profile
