#pragma once

#include <string>

#include "profile/records.hpp"
#include "profile/storage/hdf5_image.hpp"
#include "profile/store.hpp"

// A run to and from its group. Both throw hdf5::Fault for a run that contradicts itself, so that
// nothing is written which could not be read.

namespace plumbline {

void write_run(hdf5::Group& group, const Run& run);
Run read_run(const hdf5::Group& group, const std::string& id, Samples samples);

}  // namespace plumbline
