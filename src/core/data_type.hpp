#pragma once

#include <cstdint>
#include <string_view>

// NOLINTNEXTLINE(modernize-concat-nested-namespaces): nvcc compiles this header as C++17.
namespace plumbline {
inline namespace core {

/// tf32 is stored as fp32 and multiplied with a 10-bit mantissa. fp8 is E4M3.
enum class DataType { fp64, fp32, tf32, fp16, bf16, fp8, int64, int32, uint8 };

int64_t element_bytes(DataType type);
std::string_view to_string(DataType type);

/// The output type of a GEMM in `type`: fp8 is too narrow to accumulate in, and tf32 is stored as fp32.
DataType gemm_type(DataType type);

/// Also takes the spellings of PyTorch and nccl-tests, such as float32 and half. Throws InputError.
DataType parse_data_type(std::string_view name);

}  // namespace core
}  // namespace plumbline
