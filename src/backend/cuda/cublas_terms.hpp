#pragma once

#include <cublas_v2.h>

#include <string_view>

#include "backend/cuda/gpu.hpp"

// A GEMM in the terms that cuBLAS and cuBLASLt use.

namespace plumbline::cuda {

/// Throws Unsupported or RunError, with the library's message.
void check(cublasStatus_t status, std::string_view doing);

/// A dense column-major matrix, with the sizes in which it is stored.
struct StoredMatrix {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  cublasOperation_t operation = CUBLAS_OP_N;
};

/// A row-major matrix is its own transpose in column-major order, so c = a b is run as c^T = b^T a^T. The
/// library's first operand is thus our b, and its second is our a.
struct ColumnMajorGemm {
  /// Throws Unsupported for a type that has no GEMM.
  explicit ColumnMajorGemm(const Gemm& gemm);

  StoredMatrix first;
  StoredMatrix second;
  StoredMatrix result;
  cublasComputeType_t arithmetic;
  /// The factor on the result's old values. The library reads it on the host.
  float beta;
};

}  // namespace plumbline::cuda
