#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>

#include "backend/communicator.hpp"

// Private to this folder.

namespace plumbline::inline backend {

/// Throws RunError with MPI's error message.
[[noreturn]] void throw_mpi_error(int code);

inline void check_mpi(int code) {
  if (code != MPI_SUCCESS) {
    throw_mpi_error(code);
  }
}

/// Owns a communicator.
class MpiGroup {
 public:
  explicit MpiGroup(MPI_Comm handle);
  ~MpiGroup();
  MpiGroup(const MpiGroup&) = delete;
  MpiGroup& operator=(const MpiGroup&) = delete;

  MPI_Comm handle() const { return handle_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

 private:
  MPI_Comm handle_;
  int rank_ = 0;
  int size_ = 0;
};

MPI_Comm duplicate(MPI_Comm original);

MPI_Datatype datatype_of(DataType type);
/// avg and mulsum use MPI's sum. Throws Unsupported for a type that cannot be reduced.
MPI_Op operator_of(const Collective& collective);

/// Takes ownership of `handle`. For a GPU, the library must be CUDA-aware.
std::unique_ptr<Communicator> make_mpi_communicator(MPI_Comm handle, Device& device, int64_t piece_bytes);

}  // namespace plumbline::inline backend
