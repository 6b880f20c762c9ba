#pragma once

#include <string>

#include "collectives/command/request.hpp"

namespace plumbline {

/// The run as the COMMS-RES lines of PARAM's comms.py. Percentiles are over the ranks' means.
std::string param_text(const Run& run, const CommsRequest& request);

}  // namespace plumbline
