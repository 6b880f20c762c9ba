#pragma once

#include "collectives/command/request.hpp"

namespace plumbline {

/// Adds a warning that names the options which this request's mode and collectives do not use.
void warn_of_idle_options(const Arguments& arguments, CommsRequest& request);

}  // namespace plumbline
