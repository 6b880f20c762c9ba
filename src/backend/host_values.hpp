#pragma once

#include <cstdint>

#include "core/data_type.hpp"

namespace plumbline::inline backend {

/// These access one element of a host array of any type. Storing rounds to nearest, ties to even.
double load_value(const void* array, DataType type, int64_t index);
void store_value(void* array, DataType type, int64_t index, double value);

/// Half the distance from 1 to the next value, for arithmetic in a floating-point type.
double unit_roundoff(DataType type);

}  // namespace plumbline::inline backend
