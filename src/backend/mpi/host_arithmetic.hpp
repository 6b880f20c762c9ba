#pragma once

#include <cstdint>

#include "workload/operations/collective.hpp"

// The arithmetic that MPI lacks, on host memory. Private to this folder.

namespace plumbline::inline backend {

/// result[i] = input[i] (reduction) result[i], for fp16 and bf16. avg and mulsum add.
void reduce_halves(DataType type, Reduction reduction, const void* input, void* result, int64_t count);

/// result[i] = input[i] * factor / divisor, for any type but fp8. The two arrays may be the same.
void scale_values(DataType type, const void* input, void* result, int64_t count, int factor, int divisor);

}  // namespace plumbline::inline backend
