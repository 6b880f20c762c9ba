#include "compute/rotation.hpp"

#include <algorithm>

#include "core/counts.hpp"

namespace plumbline::inline compute {

int64_t Rotation::stride_bytes(const Operand& operand, size_t index) const {
  // Every copy is aligned as an allocation is, since libraries choose their kernels by that.
  constexpr int64_t alignment_bytes = 256;
  return copies > 1 && operands[index] ? round_up(operand.bytes(), alignment_bytes) : 0;
}

int64_t Rotation::held_bytes(const Operand& operand, size_t index) const {
  return (copies - 1) * stride_bytes(operand, index) + operand.bytes();
}

int64_t Rotation::held_bytes(const KernelFacts& kernel) const {
  int64_t bytes = 0;
  for (size_t index = 0; index < kernel.operands.size(); ++index) {
    bytes = checked_sum({bytes, held_bytes(kernel.operands[index], index)});
  }
  return bytes;
}

Rotation rotation_for(const KernelFacts& kernel, const ColdOperands& cold, int64_t cache_bytes) {
  // This is enough for a sample of the shortest kernels, which take a microsecond or two.
  constexpr int64_t most_copies = 512;
  Rotation rotation;
  int64_t cold_bytes = 0;
  for (size_t index = 0; index < kernel.operands.size(); ++index) {
    const int64_t bytes = kernel.operands[index].bytes();
    rotation.operands[index] = cold[index] || bytes > cache_bytes;
    cold_bytes += rotation.operands[index] ? bytes : 0;
  }
  if (cold_bytes == 0) {
    return {};
  }
  const int64_t flush_bytes = cache_flush_multiple * cache_bytes;
  rotation.copies = std::clamp<int64_t>(ceil_div(flush_bytes, cold_bytes), 1, most_copies);
  // A lookup touches only a few rows of its table.
  if (rotation.copies * std::min(cold_bytes, kernel.bytes) < flush_bytes) {
    rotation.most_calls = rotation.copies;
  }
  return rotation;
}

}  // namespace plumbline::inline compute
