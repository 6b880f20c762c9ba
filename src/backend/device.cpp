#include "backend/device.hpp"

#include "backend/communicator.hpp"

namespace plumbline::inline backend {

std::unique_ptr<Communicator> Device::open_own_communicator(HostGroup& /*group*/) { return nullptr; }

}  // namespace plumbline::inline backend
