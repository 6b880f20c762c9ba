#pragma once

#include "workload/operations/kernel.hpp"

namespace plumbline::inline backend {

/// Throws InputError for sizes that contradict each other, which would send a kernel outside its operands.
void check_kernel(const Kernel& kernel);

}  // namespace plumbline::inline backend
