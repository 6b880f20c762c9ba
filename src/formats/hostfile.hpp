#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plumbline::inline formats {

struct HostfileNode {
  std::string name;
  int64_t gpus = 0;
  /// The first that names it.
  int64_t line = 0;
};

/// Reads the hostfiles of Metis, Open MPI, MPICH and Intel MPI, with a GPU for each slot. `NAME slots=8` and
/// `NAME 8` are each a node, even if the name repeats, as in Metis. `NAME:8` and a bare `NAME` add slots to
/// the host of that name, as in MPI. Throws InputError, naming `source` and the line.
std::vector<HostfileNode> parse_hostfile(std::string_view text, const std::string& source);

}  // namespace plumbline::inline formats
