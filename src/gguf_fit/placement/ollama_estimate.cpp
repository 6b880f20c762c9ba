#include "gguf_fit/placement/ollama_estimate.hpp"

#include <limits>

#include "core/units.hpp"

namespace plumbline::inline gguf_fit {
namespace {

void add_layer(const DeviceLoad& layer, DeviceLoad& device) {
  device.layers += layer.layers;
  device.weight_bytes += layer.weight_bytes;
  device.cache_bytes += layer.cache_bytes;
  device.projector_bytes += layer.projector_bytes;
}

/// Assigns layers to the GPUs in round-robin order, as Ollama does.
class RoundRobin {
 public:
  RoundRobin(const Serving& serving, const std::vector<int64_t>& free_bytes, Count graph_bytes)
      : free_bytes_(free_bytes),
        kept_bytes_(graph_bytes + serving.overhead_bytes),
        most_layers_(serving.max_layers.value_or(std::numeric_limits<int64_t>::max())),
        loads_(free_bytes.size()) {}

  int64_t layers() const { return layers_; }
  const std::vector<DeviceLoad>& loads() const { return loads_; }

  /// Returns false if no GPU has room for a layer and a spare one.
  bool admit(Count margin_bytes, Count layer_bytes, Count projector_bytes) {
    for (size_t gpu = 0; gpu < loads_.size(); ++gpu) {
      const DeviceLoad load{.projector_bytes = open_.empty() ? projector_bytes : 0,
                            .reserved_bytes = margin_bytes + layer_bytes};
      if (kept_bytes_ + load.bytes() + layer_bytes <= free_bytes_[gpu]) {
        loads_[gpu] = load;
        open_.push_back(gpu);
      }
    }
    return !open_.empty();
  }

  /// A GPU that cannot take a block is offered nothing more.
  bool place_block(int64_t index, const DeviceLoad& block) {
    while (layers_ < most_layers_ && !open_.empty()) {
      const auto turn = open_.begin() + index % std::ssize(open_);
      if (take(*turn, block)) {
        return true;
      }
      open_.erase(turn);
    }
    return false;
  }

  /// Ollama's order here can skip a GPU that has room.
  void place_output(const DeviceLoad& output) {
    for (int64_t turns = std::ssize(open_); turns > 0 && layers_ < most_layers_; --turns) {
      if (take(open_[layers_ % turns], output)) {
        return;
      }
    }
  }

 private:
  bool take(size_t gpu, const DeviceLoad& layer) {
    if (kept_bytes_ + loads_[gpu].bytes() + layer.bytes() >= free_bytes_[gpu]) {
      return false;
    }
    add_layer(layer, loads_[gpu]);
    ++layers_;
    return true;
  }

  const std::vector<int64_t>& free_bytes_;
  Count kept_bytes_;
  int64_t most_layers_;
  std::vector<DeviceLoad> loads_;
  std::vector<size_t> open_;
  int64_t layers_ = 0;
};

}  // namespace

int64_t ollama_margin_bytes(GpuLibrary library) {
  return (library == GpuLibrary::metal ? 512 : 457) * mebibyte;
}

OllamaEstimate ollama_estimate(const OllamaSizes& sizes, const Serving& serving, Count projector_bytes,
                               const std::vector<int64_t>& free_bytes) {
  OllamaEstimate estimate{.full_graph_bytes = sizes.full_graph_bytes,
                          .partial_graph_bytes = sizes.partial_graph_bytes};
  if (serving.library == GpuLibrary::metal && !free_bytes.empty()) {
    estimate.partial_graph_bytes = sizes.full_graph_bytes;
  } else if (free_bytes.size() > 1) {
    estimate.full_graph_bytes = sizes.partial_graph_bytes;
  }
  RoundRobin assigner(serving, free_bytes, larger(estimate.full_graph_bytes, estimate.partial_graph_bytes));
  DeviceLoad block{1, sizes.block_weight_bytes[0].value_or(0), sizes.block_cache_bytes[0]};
  const Count margin_bytes = serving.margin_bytes.value_or(ollama_margin_bytes(serving.library));
  if (!assigner.admit(margin_bytes, block.bytes(), projector_bytes)) {
    estimate.host.projector_bytes = projector_bytes;
  }

  const int64_t blocks = std::ssize(sizes.block_cache_bytes);
  for (int64_t index = blocks - 1; index >= 0; --index) {
    // Ollama gives a block without tensors the size of the one that it placed before.
    if (const auto weights = sizes.block_weight_bytes[index]) {
      block = {1, *weights, sizes.block_cache_bytes[index]};
    }
    if (!assigner.place_block(index, block)) {
      add_layer(block, estimate.host);
    }
  }
  const DeviceLoad output{.weight_bytes = sizes.output_bytes,
                          .projector_bytes = projector_bytes > 0 ? 0 : sizes.vision_bytes};
  const bool has_output = output.bytes() > 0;
  if (has_output) {
    DeviceLoad counted_output = output;
    counted_output.layers = 1;
    assigner.place_output(counted_output);
  }
  const bool is_whole = assigner.layers() == blocks + (has_output ? 1 : 0);
  if (!is_whole) {
    // Ollama counts the output here even if it has placed it.
    add_layer(output, estimate.host);
    estimate.host.layers = blocks + (has_output ? 1 : 0) - assigner.layers();
  }

  estimate.gpus = assigner.loads();
  estimate.total_bytes = estimate.host.bytes();
  for (DeviceLoad& gpu : estimate.gpus) {
    if (gpu.layers > 0) {
      gpu.compute_bytes = is_whole ? estimate.full_graph_bytes : estimate.partial_graph_bytes;
    }
    estimate.total_bytes += gpu.bytes();
    if (assigner.layers() == 0) {
      gpu = {};
    }
  }
  return estimate;
}

}  // namespace plumbline::inline gguf_fit
