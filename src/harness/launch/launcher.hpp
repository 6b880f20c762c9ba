#pragma once

#include <map>
#include <memory>
#include <string>

#include "backend/host_group.hpp"

namespace plumbline {

/// What the launcher's environment says, before MPI has started.
struct Launcher {
  bool present = false;
  int rank = 0;
  /// The ranks that it started, where it says.
  int size = 1;
  /// The WORLD_SIZE of torchrun or its like, if this is one of its processes. They cannot join through MPI.
  int torch_size = 1;
};

Launcher detect_launcher();

/// Starts MPI under a launcher, and not without one.
std::unique_ptr<HostGroup> open_world(const Launcher& launcher);

/// Throws InputError if a launcher started more ranks than have found each other.
void check_world(const Launcher& launcher, const HostGroup& world);

/// The start of a command that gives each GPU of whole nodes a rank.
std::string srun_for_all_gpus(int64_t nodes, int64_t gpus_per_node);

/// The variables that affect speed or identify the job. The rest may hold secrets, and is never recorded.
std::map<std::string, std::string> recorded_environment();

}  // namespace plumbline
