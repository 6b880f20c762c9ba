#pragma once

#include <string>

#include "profile/records.hpp"
#include "profile/storage/hdf5_image.hpp"
#include "profile/store.hpp"

// These write a run to its HDF5 group and read it back. Both throw hdf5::Fault for an inconsistent run, so
// that nothing is written that could not be read.

namespace plumbline::inline profile {

void write_run(hdf5::Group& group, const Run& run);
Run read_run(const hdf5::Group& group, const std::string& id, Samples samples);

}  // namespace plumbline::inline profile
