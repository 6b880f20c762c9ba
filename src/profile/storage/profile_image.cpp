#include "profile/storage/profile_image.hpp"

#include "profile/storage/run_codec.hpp"

namespace plumbline::inline profile {
namespace {

constexpr const char* format_attribute = "format";
constexpr const char* format_name = "plumbline-profile";
constexpr const char* version_attribute = "format_version";
constexpr const char* revision_attribute = "revision";
constexpr const char* runs_name = "runs";

bool names_our_format(const hdf5::Group& root) {
  try {
    return root.read_attribute<std::string>(format_attribute) == format_name;
  } catch (const hdf5::Fault&) {
    return false;
  }
}

}  // namespace

template <typename Read>
auto ProfileImage::reporting_damage(const Read& read) const {
  try {
    return read();
  } catch (const hdf5::Fault& fault) {
    throw InputError("{} is damaged: {}; restore it from a copy, or use another file", source_, fault.what());
  }
}

ProfileImage::ProfileImage(std::string bytes, std::string source, hdf5::Access access)
    : source_(std::move(source)) {
  if (bytes.empty()) {
    image_ = std::make_unique<hdf5::Image>("", hdf5::Access::change);
    hdf5::Group root = image_->root();
    root.write_attribute<std::string>(format_attribute, format_name);
    root.write_attribute(version_attribute, profile_format_version);
    root.create_group(runs_name);
    return;
  }
  reporting_damage([&] {
    image_ = std::make_unique<hdf5::Image>(std::move(bytes), access);
    check_format();
  });
}

ProfileImage::ProfileImage(const std::filesystem::path& file) : source_(file) {
  reporting_damage([&] {
    image_ = std::make_unique<hdf5::Image>(file);
    check_format();
  });
}

void ProfileImage::check_format() const {
  const hdf5::Group root = image_->root();
  if (!root.has_attribute(format_attribute) || !names_our_format(root)) {
    throw InputError("{} is an HDF5 file but not a Plumbline profile; check the path", source_);
  }
  const auto version = root.read_attribute<int64_t>(version_attribute);
  if (version > profile_format_version) {
    throw InputError(
        "{} has profile format version {}, and this Plumbline reads version {}; upgrade Plumbline, or use "
        "another file",
        source_, version, profile_format_version);
  }
  if (version < 1) {
    throw hdf5::Fault("there is no format version {}", version);
  }
}

hdf5::Group ProfileImage::runs() const { return image_->root().open_group(runs_name); }

std::vector<std::string> ProfileImage::run_ids() const {
  return reporting_damage([&] { return runs().names(); });
}

int64_t ProfileImage::revision(const std::string& id) const {
  return reporting_damage([&] {
    const hdf5::Group all = runs();
    return all.has(id) ? all.open_group(id).read_attribute<int64_t>(revision_attribute) : 0;
  });
}

Run ProfileImage::read(const std::string& id, Samples samples) const {
  return reporting_damage([&] { return read_run(runs().open_group(id), id, samples); });
}

void ProfileImage::add(const Run& run, int64_t revision) {
  hdf5::Group group = runs().create_group(run.id);
  group.write_attribute(revision_attribute, revision);
  write_run(group, run);
}

void ProfileImage::copy_run(const ProfileImage& other, const std::string& id) {
  try {
    runs().copy_member(other.runs(), id);
  } catch (const hdf5::Fault& fault) {
    // Adding a member touches records of free space, which reading never checks.
    throw RunError("{} seems damaged: {}; h5repack may fix it", source_, fault.what());
  }
}

}  // namespace plumbline::inline profile
