#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "backend/device.hpp"
#include "workload/blocks/block.hpp"

namespace plumbline::inline transformer {

/// Normal random values for one rank's shard, equal to those of the unsharded tensor at the same indices.
RandomFill shard_fill(const Tensor& tensor, int64_t tp_rank, uint64_t seed, float mean, float deviation);

/// One rank's parameters and their gradients, by full name. Blocks that use one name share the tensor.
class Parameters {
 public:
  Parameters(Device& device, Stream& stream, uint64_t seed, int64_t tp_rank)
      : device_(device), stream_(stream), seed_(seed), tp_rank_(tp_rank) {}

  /// Creates the tensor on first use. A parameter is seeded by its name, and a gradient starts as zeros.
  void* address(const std::string& prefix, const Tensor& tensor);

 private:
  Device& device_;
  Stream& stream_;
  uint64_t seed_;
  int64_t tp_rank_;
  std::map<std::string, Buffer> buffers_;
};

}  // namespace plumbline::inline transformer
