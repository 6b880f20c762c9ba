#pragma once

#include <string>
#include <string_view>

namespace plumbline::inline core {

/// One line for each major library that this process has loaded, with its path and, if the library reports
/// one, its version.
std::string describe_libraries();

/// The name and version at the start of what MPI_Get_library_version gives.
std::string short_mpi_version(std::string_view text);

}  // namespace plumbline::inline core
