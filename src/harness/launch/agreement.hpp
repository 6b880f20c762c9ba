#pragma once

#include <functional>

#include "backend/host_group.hpp"
#include "core/error.hpp"

namespace plumbline {

/// An error that every rank is throwing at the same point, so they can all end in good order.
class AgreedError : public Error {
 public:
  using Error::Error;
};

/// Runs `action`, which must not communicate, on each rank. If it fails on any, all of them throw the first
/// failure as an AgreedError.
void agree(HostGroup& group, const std::function<void()>& action);

}  // namespace plumbline
