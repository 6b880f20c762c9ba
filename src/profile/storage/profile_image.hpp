#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "profile/records.hpp"
#include "profile/storage/hdf5_image.hpp"
#include "profile/store.hpp"

namespace plumbline {

/// A whole profile, or a side file, in memory. What is wrong with its bytes is an InputError.
class ProfileImage {
 public:
  /// `source` names the file in errors. No bytes make a profile with no runs.
  ProfileImage(std::string bytes, std::string source, hdf5::Access access);
  /// Stays on the disk, to be read.
  explicit ProfileImage(const std::filesystem::path& file);

  std::vector<std::string> run_ids() const;
  /// 0 for a run that is not here.
  int64_t revision(const std::string& id) const;
  Run read(const std::string& id, Samples samples) const;

  /// These three throw RunError.
  void add(const Run& run, int64_t revision);
  /// Takes the run from `other`, in place of any that has this id.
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

}  // namespace plumbline
