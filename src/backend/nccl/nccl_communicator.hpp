#pragma once

#include <string>

#include "backend/cuda/gpu.hpp"
#include "backend/host_group.hpp"

namespace plumbline::cuda {

/// All ranks of the group must call it. The group is needed only for start-up.
std::unique_ptr<Communicator> open_nccl_communicator(HostGroup& group, Gpu& gpu);

std::string nccl_version();

}  // namespace plumbline::cuda
