#pragma once

#include "core/cli/options.hpp"

namespace plumbline::inline collectives {

/// commsbench's own options, which also have the names that PARAM and nccl-tests use.
Command commsbench_command();

}  // namespace plumbline::inline collectives
