#pragma once

#include "core/cli/options.hpp"

namespace plumbline {

/// commsbench's own options, under the names of PARAM and of nccl-tests.
Command commsbench_command();

}  // namespace plumbline
