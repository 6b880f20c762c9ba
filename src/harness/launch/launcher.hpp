#pragma once

#include <map>
#include <memory>
#include <string>

#include "backend/host_group.hpp"

namespace plumbline::inline harness {

/// What the launcher's environment says, before MPI has started.
struct Launcher {
  bool present = false;
  int rank = 0;
  /// The number of ranks, if the launcher reports it.
  int size = 1;
  /// WORLD_SIZE, if torchrun or a similar launcher started this process. Such ranks cannot join through MPI.
  int torch_size = 1;
};

Launcher detect_launcher();

/// Starts MPI only if there is a launcher.
std::unique_ptr<HostGroup> open_world(const Launcher& launcher);

/// Throws InputError if a launcher started more ranks than have found each other.
void check_world(const Launcher& launcher, const HostGroup& world);

/// The srun prefix that starts one rank per GPU on whole nodes.
std::string srun_for_all_gpus(int64_t nodes, int64_t gpus_per_node);

/// The variables that affect performance or identify the job. Others may hold secrets and are never recorded.
std::map<std::string, std::string> recorded_environment();

}  // namespace plumbline::inline harness
