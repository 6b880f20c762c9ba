#pragma once

#include <cublas_v2.h>

#include <string_view>

#include "backend/cuda/gpu.hpp"

// A product in the terms that both of NVIDIA's libraries use.

namespace plumbline::cuda {

/// Throws Unsupported or RunError, with the library's own words.
void check(cublasStatus_t status, std::string_view doing);

/// Column-major, as it is stored; its columns follow each other without a gap.
struct StoredMatrix {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  cublasOperation_t operation = CUBLAS_OP_N;
};

/// A row-major matrix is its own transpose in column-major order, so c = a b is run as c^T = b^T a^T. The
/// library's first operand is thus our b, and its second is our a.
struct ColumnMajorGemm {
  /// Throws Unsupported for types that are no product's.
  explicit ColumnMajorGemm(const Gemm& gemm);

  StoredMatrix first;
  StoredMatrix second;
  StoredMatrix result;
  cublasComputeType_t arithmetic;
  /// Of the result's old values. The library reads it on the host.
  float beta;
};

}  // namespace plumbline::cuda
