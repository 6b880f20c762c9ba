#include "clusterbench/cold_operands.hpp"

#include <map>

#include "workload/blocks/lifetimes.hpp"

namespace plumbline::inline clusterbench {
namespace {

/// `warm` marks the tensors whose buffers have just been used when the pass first touches them.
std::vector<ColdOperands> follow_pass(const Block& block, const std::vector<Operation>& operations,
                                      const std::vector<bool>& warm, int64_t cache_bytes) {
  std::vector<ColdOperands> cold(operations.size());
  std::map<TensorId, size_t> last_use;
  const auto bytes_since = [&](size_t position) {
    int64_t bytes = 0;
    for (const auto& [id, used_at] : last_use) {
      bytes += used_at > position ? block.tensors[id].bytes() : 0;
    }
    return bytes;
  };
  for (size_t position = 0; position < operations.size(); ++position) {
    const std::vector<TensorId>& operands = operations[position].tensors;
    for (size_t operand = 0; operand < operands.size(); ++operand) {
      const auto used = last_use.find(operands[operand]);
      cold[position][operand] =
          used == last_use.end() ? !warm[operands[operand]] : bytes_since(used->second) > cache_bytes;
    }
    for (const TensorId id : operands) {
      last_use[id] = position;
    }
  }
  return cold;
}

}  // namespace

ColdBlock cold_operands(const Block& block, int64_t cache_bytes) {
  // A temporary activation reuses the buffer that was released last, but a saved one needs fresh memory.
  std::vector<bool> warm(block.tensors.size());
  for (TensorId id = 0; id < warm.size(); ++id) {
    warm[id] = block.tensors[id].role == Role::activation;
  }
  for (const TensorId id : kept_tensors(block)) {
    warm[id] = false;
  }
  ColdBlock cold{.backward = follow_pass(block, block.backward, warm, cache_bytes)};
  if (block.input) {
    warm[*block.input] = true;
  }
  // The next block saves this block's output.
  warm[block.output] = false;
  cold.forward = follow_pass(block, block.forward, warm, cache_bytes);
  return cold;
}

}  // namespace plumbline::inline clusterbench
