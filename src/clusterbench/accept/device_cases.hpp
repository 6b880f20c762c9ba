#pragma once

#include "harness/case.hpp"

namespace plumbline {

/// A square product of random values, whose later calls must repeat the first bit for bit.
Case sustained_gemm_case(DataType type, int64_t size, const DeviceInfo& device);

/// A product of small whole numbers, which is exact in any order, so that every entry is checked.
Case exact_gemm_case(DataType type, int64_t size, const DeviceInfo& device);

/// The case as a check of each rank's own device: a row for each rank, which never prices a plan.
Case on_each_device(Case planned, const std::string& check);

}  // namespace plumbline
