#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backend/host_group.hpp"

namespace plumbline::inline backend {

/// MPI's counts are `int`s, and its algorithms multiply them, so larger buffers go in pieces of this size.
constexpr int64_t mpi_piece_bytes = (int64_t{1} << 31) - 4096;

/// Starts MPI, and finalises it when the group is destroyed. Destroy derived groups and communicators first.
std::unique_ptr<HostGroup> open_mpi_world(int64_t piece_bytes = mpi_piece_bytes);

/// MPI must have been started.
bool mpi_is_cuda_aware();

std::string mpi_library_version();

}  // namespace plumbline::inline backend
