// Runs a model's first layer forward and backward on the CPU, for layer_check.py. Each tensor goes to a file
// of raw fp32 values that has its name, and standard output gets a line with that name and its shape.

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <span>

#include "backend/cpu/cpu_device.hpp"
#include "core/error.hpp"
#include "core/files/files.hpp"
#include "core/text.hpp"
#include "transformer/executor.hpp"
#include "workload/architecture/model_config.hpp"
#include "workload/blocks/blocks.hpp"

namespace plumbline {
namespace {

int64_t count_from(const std::string& word) {
  const int64_t count = to_integer(word).value_or(0);
  if (count < 1) {
    throw InputError("'{}' is not a count of at least 1", word);
  }
  return count;
}

/// Training starts from zero biases, unit norms and weights so small that attention is nearly uniform, all of
/// which would hide mistakes.
Block with_varied_parameters(Block block) {
  for (Tensor& tensor : block.tensors) {
    const auto inputs = static_cast<float>(tensor.global_shape.back());
    tensor.initial_deviation = tensor.initial_deviation == 0 ? 0.25F : 1 / std::sqrt(inputs);
  }
  return block;
}

void dump_layer(const Block& block, int64_t threads, const std::filesystem::path& folder) {
  constexpr int64_t memory_bytes = int64_t{8} << 30;
  const std::unique_ptr<Device> device = open_cpu_device({threads, memory_bytes, memory_bytes});
  const std::unique_ptr<Stream> stream = device->create_stream();
  const auto dump = [&](const std::string& name, const Tensor& tensor, const void* data) {
    std::string bytes(tensor.bytes(), '\0');
    device->download(*stream, bytes.data(), data, tensor.bytes());
    replace_file(folder / name, bytes);
    fmt::print("{} {}\n", name, fmt::join(tensor.global_shape, " "));
  };
  const Tensor& rows = block.tensors[block.output];
  const auto random_rows = [&](const std::string& name, uint64_t seed) {
    Buffer buffer = device->memory().allocate(rows.bytes());
    device->fill_random(*stream, buffer.data(), shard_fill(rows, 0, seed, 0, 1));
    dump(name, rows, buffer.data());
    return buffer;
  };

  Parameters parameters(*device, *stream, 1, 0);
  Executor executor(block, *device, *stream);
  const BlockInstance instance = executor.instantiate(parameters, "");
  Executor::Activations kept;
  dump("output", rows, executor.forward(instance, {}, random_rows("input", 2), kept).data());
  dump("input.gradient", rows,
       executor.backward(instance, {}, random_rows("output.gradient", 3), kept).data());
  for (TensorId id = 0; id < block.tensors.size(); ++id) {
    if (instance.addresses[id] != nullptr) {
      dump(block.tensors[id].name, block.tensors[id], instance.addresses[id]);
    }
  }
}

void run(const std::vector<std::string>& words) {
  if (words.size() != 6 || (words[4] != "fused" && words[4] != "unfused")) {
    throw InputError("give CONFIG BATCH SEQUENCE THREADS fused|unfused FOLDER");
  }
  const Architecture model = load_model(words[0]);
  const BlockShape shape{.micro_batch = count_from(words[1]),
                         .sequence = count_from(words[2]),
                         .fused_attention = words[4] == "fused",
                         .layer = layer_spec(model, 0)};
  dump_layer(with_varied_parameters(layer_block(model, shape)), count_from(words[3]), words[5]);
}

}  // namespace
}  // namespace plumbline

int main(int argc, char** argv) {
  try {
    plumbline::run({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "layer_dump: %s\n", error.what());
    return 2;
  }
}
