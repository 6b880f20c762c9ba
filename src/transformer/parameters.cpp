#include "transformer/parameters.hpp"

#include "backend/random.hpp"

namespace plumbline::inline transformer {

RandomFill shard_fill(const Tensor& tensor, int64_t tp_rank, uint64_t seed, float mean, float deviation) {
  int64_t runs = 1;
  for (size_t dimension = 0; dimension < tensor.shard.dimension; ++dimension) {
    runs *= tensor.size(dimension);
  }
  const int64_t run_elements = tensor.elements() / runs;
  return {.type = tensor.type,
          .seed = seed,
          .mean = mean,
          .deviation = deviation,
          .runs = runs,
          .run_elements = run_elements,
          .global_run_elements = run_elements * tensor.shard.parts,
          .first_index = tensor.shard.parts > 1 ? tp_rank * run_elements : 0};
}

void* Parameters::address(const std::string& prefix, const Tensor& tensor) {
  const auto [entry, is_new] = buffers_.try_emplace(prefix + tensor.name);
  auto& [name, buffer] = *entry;
  if (is_new) {
    buffer = device_.memory().allocate(tensor.bytes());
    if (tensor.role == Role::parameter) {
      device_.fill_random(stream_, buffer.data(),
                          shard_fill(tensor, tp_rank_, named_seed(seed_, name), tensor.initial_mean,
                                     tensor.initial_deviation));
    } else {
      device_.fill_bytes(stream_, buffer.data(), 0, buffer.bytes());
    }
  }
  return buffer.data();
}

}  // namespace plumbline::inline transformer
