// GEMMs by a plain column-major loop. cuBLASLt's descriptors need no GPU, so they are the library's own.

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "backend/gpu/simulated/pace.hpp"
#include "backend/gpu/simulated/runtime.hpp"
#include "backend/host_values.hpp"

namespace plumbline::simulated {
namespace {

struct Matrix {
  const void* data;
  cudaDataType_t library_type;
  int64_t leading;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t first = 0;

  DataType type() const {
    switch (library_type) {
      case CUDA_R_16F: return DataType::fp16;
      case CUDA_R_16BF: return DataType::bf16;
      case CUDA_R_8F_E4M3: return DataType::fp8;
      default: return DataType::fp32;
    }
  }

  int64_t index(int64_t row, int64_t column) const {
    return first + (operation == CUBLAS_OP_N ? row + column * leading : column + row * leading);
  }

  /// Row by row, after its operation.
  std::vector<double> values(int64_t rows, int64_t columns) const {
    require(leading >= (operation == CUBLAS_OP_N ? rows : columns), "a leading dimension holds a column");
    require(is_on_device(data, (index(rows - 1, columns - 1) + 1) * element_bytes(type())),
            "a matrix lies in device memory");
    std::vector<double> all(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      all[i] = load_value(data, type(), index(i / columns, i % columns));
    }
    return all;
  }
};

struct PlainGemm {
  int64_t m, n, k;
  float alpha, beta;
  Matrix a, b, c;
  const void* bias = nullptr;

  /// A line in the file that SIMULATED_GEMM_LOG names: the two operations, then each matrix's address and
  /// size.
  void log_operands() const {
    static const char* const path = std::getenv("SIMULATED_GEMM_LOG");
    if (path == nullptr) {
      return;
    }
    static std::ofstream log(path);
    log << a.operation << b.operation;
    for (const auto& [matrix, elements] : {std::pair{a, m * k}, {b, k * n}, {c, m * n}}) {
      const int64_t bytes = element_bytes(matrix.type());
      log << ' ' << reinterpret_cast<intptr_t>(matrix.data) + matrix.first * bytes << ' ' << elements * bytes;
    }
    log << '\n' << std::flush;
  }

  void operator()() const {
    require(m > 0 && n > 0 && k > 0, "a GEMM is not empty");
    spend_on_gemm(2 * m * n * k);
    log_operands();
    const std::vector<double> left = a.values(m, k);
    const std::vector<double> right = b.values(k, n);
    const std::vector<double> old = c.values(m, n);
    for (int64_t i = 0; i < m * n; ++i) {
      double sum = 0;
      for (int64_t inner = 0; inner < k; ++inner) {
        sum += left[i / n * k + inner] * right[inner * n + i % n];
      }
      sum = alpha * sum + (beta == 0 ? 0 : beta * old[i]) +
            (bias != nullptr ? load_value(bias, c.type(), i / n) : 0);
      store_value(const_cast<void*>(c.data), c.type(), c.index(i / n, i % n), sum);
    }
  }
};

template <typename Value, typename Getter, typename Handle, typename Name>
Value get(Getter getter, Handle handle, Name name) {
  Value value{};
  size_t written = 0;
  require(getter(handle, name, static_cast<void*>(&value), sizeof(value), &written) == CUBLAS_STATUS_SUCCESS,
          "attributes can be read");
  return value;
}

struct Layout {
  Layout(cublasLtMatrixLayout_t handle, const void* data, cublasOperation_t operation = CUBLAS_OP_N) {
    constexpr auto getter = cublasLtMatrixLayoutGetAttribute;
    matrix = {data, get<cudaDataType_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_TYPE),
              get<int64_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_LD), operation};
    rows = get<int64_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_ROWS);
    columns = get<int64_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_COLS);
    batch = get<int32_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT);
    stride = get<int64_t>(getter, handle, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    if (operation == CUBLAS_OP_T) {
      std::swap(rows, columns);
    }
  }

  Matrix at(int64_t place) const {
    Matrix own = matrix;
    own.first = place * stride;
    return own;
  }

  Matrix matrix{};
  int64_t rows, columns, batch, stride;
};

bool is_aligned(const void* address, uint64_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

cudaStream_t blas_stream = nullptr;
int any_handle = 0;

}  // namespace
}  // namespace plumbline::simulated

using namespace plumbline::simulated;

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): NVIDIA's.
const char* cublasGetStatusString(cublasStatus_t) { return "a simulated status"; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(&any_handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  *handle = reinterpret_cast<cublasHandle_t>(&any_handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t stream) {
  blas_stream = stream;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t, void* workspace, size_t bytes) {
  require(is_on_device(workspace, bytes) && is_aligned(workspace, 256),
          "a workspace is aligned device memory");
  return CUBLAS_STATUS_SUCCESS;
}

/// The algorithm that it offers remembers what it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
                                              int, cublasLtMatmulHeuristicResult_t* results, int* count) {
  constexpr auto getter = cublasLtMatmulPreferenceGetAttribute;
  results->algo = {{get<uint64_t>(getter, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES),
                    get<uint32_t>(getter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                    get<uint32_t>(getter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
                    get<uint32_t>(getter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
                    get<uint32_t>(getter, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}};
  *count = 1;
  spend_on_planning();
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  constexpr auto getter = cublasLtMatmulDescGetAttribute;
  const Layout left(a_layout, a, get<cublasOperation_t>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSA));
  const Layout right(b_layout, b, get<cublasOperation_t>(getter, operation, CUBLASLT_MATMUL_DESC_TRANSB));
  const Layout result(d_layout, d);
  const uint64_t* promised = algorithm->data;
  require(c == d && left.rows == result.rows && left.columns == right.rows &&
              right.columns == result.columns && left.batch == result.batch && right.batch == result.batch,
          "the layouts of a GEMM agree");
  require(workspace_bytes >= promised[0] && is_on_device(workspace, workspace_bytes) &&
              is_aligned(a, promised[1]) && is_aligned(b, promised[2]) && is_aligned(c, promised[3]) &&
              is_aligned(d, promised[4]),
          "an algorithm gets the workspace and alignment that it was chosen for");
  require(left.matrix.library_type != CUDA_R_8F_E4M3 ||
              (left.matrix.operation == CUBLAS_OP_T && right.matrix.operation == CUBLAS_OP_N &&
               left.columns % 16 == 0),
          "an fp8 GEMM transposes A alone, in columns of whole 16 bytes");
  const bool has_bias =
      get<uint32_t>(getter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE) == CUBLASLT_EPILOGUE_BIAS;
  for (int64_t place = 0; place < result.batch; ++place) {
    queue_work(stream,
               PlainGemm{result.rows, result.columns, left.columns, *static_cast<const float*>(alpha),
                         *static_cast<const float*>(beta), left.at(place), right.at(place), result.at(place),
                         has_bias ? get<const void*>(getter, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER)
                                  : nullptr});
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t a_operation, cublasOperation_t b_operation,
                            int m, int n, int k, const void* alpha, const void* a, cudaDataType a_type,
                            int a_leading, const void* b, cudaDataType b_type, int b_leading,
                            const void* beta, void* c, cudaDataType c_type, int c_leading,
                            cublasComputeType_t, cublasGemmAlgo_t) {
  queue_work(blas_stream, PlainGemm{m,
                                    n,
                                    k,
                                    *static_cast<const float*>(alpha),
                                    *static_cast<const float*>(beta),
                                    {a, a_type, a_leading, a_operation},
                                    {b, b_type, b_leading, b_operation},
                                    {c, c_type, c_leading}});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmGroupedBatchedEx(cublasHandle_t, const cublasOperation_t* a_operations,
                                          const cublasOperation_t* b_operations, const int* m, const int* n,
                                          const int* k, const void* alphas, const void* const* a,
                                          cudaDataType_t a_type, const int* a_leading, const void* const* b,
                                          cudaDataType_t b_type, const int* b_leading, const void* betas,
                                          void* const* c, cudaDataType_t c_type, const int* c_leading,
                                          int groups, const int* sizes, cublasComputeType_t) {
  require(a_type == c_type && is_on_device(static_cast<const void*>(a), groups * sizeof(void*)),
          "a grouped GEMM has one type, and its addresses on the device");
  for (int i = 0; i < groups; ++i) {
    require(sizes[i] == 1, "a group is one GEMM");
    PlainGemm gemm{m[i],
                   n[i],
                   k[i],
                   static_cast<const float*>(alphas)[i],
                   static_cast<const float*>(betas)[i],
                   {nullptr, a_type, a_leading[i], a_operations[i]},
                   {nullptr, b_type, b_leading[i], b_operations[i]},
                   {nullptr, c_type, c_leading[i]}};
    queue_work(blas_stream, [=]() mutable {
      require(is_aligned(a[i], 16) && is_aligned(b[i], 16) && is_aligned(c[i], 16),
              "grouped matrices are aligned");
      gemm.a.data = a[i];
      gemm.b.data = b[i];
      gemm.c.data = c[i];
      gemm();
    });
  }
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
