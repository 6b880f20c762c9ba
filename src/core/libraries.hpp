#pragma once

#include <string>
#include <string_view>

namespace plumbline {

/// A line for each library of note in this process, with its file, and its version if it can be asked for
/// that.
std::string describe_libraries();

/// The name and version at the start of what MPI_Get_library_version gives.
std::string short_mpi_version(std::string_view text);

}  // namespace plumbline
