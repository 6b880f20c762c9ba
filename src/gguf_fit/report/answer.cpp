#include "gguf_fit/report/answer.hpp"

#include <algorithm>
#include <limits>

#include "core/text.hpp"
#include "core/units.hpp"
#include "gguf_fit/placement/llama_cpp_search.hpp"
#include "gguf_fit/placement/ollama_estimate.hpp"
#include "gguf_fit/placement/projector.hpp"

namespace plumbline::inline gguf_fit {
namespace {

constexpr int64_t llama_cpp_margin_bytes = 512 * mebibyte;
constexpr size_t most_gpus = 16;
/// llama.cpp's default for -b, which caps -ub.
constexpr int64_t llama_cpp_logical_batch = 2048;

Count weight_bytes(const Gguf& file) {
  Count bytes;
  for (const GgufTensor& tensor : file.tensors) {
    bytes += tensor.bytes;
  }
  return bytes;
}

void check_request(const FitRequest& request) {
  const Serving& serving = request.serving;
  if (serving.context > std::numeric_limits<int32_t>::max() / serving.parallel) {
    throw InputError("--context times --parallel is over 2^31 tokens, which neither runtime takes; lower one")
        .about({"context", "parallel"});
  }
  if (request.gpus.size() > most_gpus) {
    throw InputError("{} GPUs are more than the {} that one process can use; name fewer", request.gpus.size(),
                     most_gpus)
        .about({"gpu-memory", "gpu"});
  }
}

void warn_of_file(const Gguf& file, FitResult& result) {
  if (!file.is_whole) {
    result.warnings.push_back(file.source + " lacks some or all of its weights; its header is enough here");
  }
  if (result.runtime == FitRuntime::llama_cpp && (file.version == 1 || file.is_big_endian)) {
    result.warnings.push_back(fmt::format("{} is {}, which llama.cpp does not load; convert it first",
                                          file.source, file.version == 1 ? "GGUF version 1" : "big-endian"));
  }
}

void add_placement_arguments(const LlamaCppBuffers& buffers, const Offload& offload, FitResult& result) {
  const auto device_name = [&](size_t gpu) {
    return fmt::format("{}{}", result.serving.library == GpuLibrary::metal ? "MTL" : "CUDA", gpu);
  };
  std::vector<std::string> devices;
  std::vector<std::string> shares;
  for (const size_t gpu : buffers.gpus_in_use(offload)) {
    devices.push_back(device_name(gpu));
    shares.push_back(std::to_string(offload.split[gpu]));
  }
  std::vector<std::string>& words = result.arguments;
  words = {"-ngl", std::to_string(offload.layers())};
  // A share of 0 would not keep llama.cpp off a GPU.
  if (devices.size() < offload.split.size()) {
    words.insert(words.end(), {"-dev", devices.empty() ? "none" : join(devices, ",")});
  }
  if (shares.size() > 1) {
    words.insert(words.end(), {"-ts", join(shares, ",")});
  }
  if (offload.cpu_moe > 0) {
    words.insert(words.end(), {"--n-cpu-moe", std::to_string(offload.cpu_moe)});
  }
  if (result.host.projector_bytes > 0) {
    words.emplace_back("--no-mmproj-offload");
  } else if (offload.lead > 0 && result.loads[offload.lead].projector_bytes > 0) {
    result.environment.push_back("MTMD_BACKEND_DEVICE=" + device_name(offload.lead));
  }
}

void add_serving_arguments(const Serving& serving, std::vector<std::string>& words) {
  // Without -np, the server takes four sequences.
  words.insert(words.end(),
               {"-c", std::to_string(serving.context * serving.parallel), "-np",
                std::to_string(serving.parallel), "-fa", *serving.flash_attention ? "on" : "off"});
  if (serving.batch != Serving().batch) {
    words.insert(words.end(), {"-ub", std::to_string(serving.batch)});
  }
  if (serving.batch > llama_cpp_logical_batch) {
    words.insert(words.end(), {"-b", std::to_string(serving.batch)});
  }
  if (serving.cache_type != Serving().cache_type) {
    words.insert(words.end(), {"-ctk", serving.cache_type, "-ctv", serving.cache_type});
  }
  if (serving.kv_unified) {
    words.emplace_back("--kv-unified");
  }
  if (serving.swa_full) {
    words.emplace_back("--swa-full");
  }
}

void fit_llama_cpp(const ModelKeys& keys, const std::optional<Gguf>& projector, FitResult& result) {
  Serving& serving = result.serving;
  const LlamaCppModel model = llama_cpp_model(keys, serving.library);
  serving.flash_attention = serving.flash_attention.value_or(true) && model.allows_flash_attention;
  serving.margin_bytes = serving.margin_bytes.value_or(llama_cpp_margin_bytes);
  const ProjectorNeeds needs =
      projector ? projector_needs(*projector, serving.library, *serving.flash_attention) : ProjectorNeeds{};
  const Count projector_bytes = needs.weight_bytes + needs.compute_bytes;
  std::vector<int64_t> room_bytes;
  room_bytes.reserve(result.gpus.size());
  for (const FitGpu& gpu : result.gpus) {
    room_bytes.push_back((Count(gpu.free_bytes) - serving.overhead_bytes - *serving.margin_bytes).value());
  }

  const LlamaCppBuffers buffers(model, serving, projector_bytes);
  const Offload offload = best_offload(buffers, serving, room_bytes);
  result.loads = buffers.gpu_loads(offload);
  result.host = buffers.host_load(offload);
  result.cpu_moe = offload.cpu_moe;
  result.max_context = longest_whole_context(model, serving, projector_bytes, room_bytes);
  Count cache = result.host.cache_bytes;
  Count total = result.host.bytes();
  for (const DeviceLoad& load : result.loads) {
    cache += load.cache_bytes;
    total += load.bytes();
  }
  result.kv_bytes = cache.value();
  result.total_bytes = total.value();

  result.program = {"llama-server", "-m", keys.file().source};
  if (projector) {
    result.program.insert(result.program.end(), {"--mmproj", projector->source});
  }
  add_placement_arguments(buffers, offload, result);
  add_serving_arguments(serving, result.arguments);
  if (needs.image_tokens) {
    result.arguments.insert(result.arguments.end(),
                            {"--image-max-tokens", std::to_string(*needs.image_tokens)});
  }
  result.is_cautious = !model.is_known;
  if (result.is_cautious) {
    result.warnings.push_back(
        fmt::format("the architecture '{}' is unknown, so this is a cautious estimate: every block caches "
                    "the whole context, and the compute buffer is 50% larger",
                    result.architecture));
  }
  if (keys.find("vision.block_count") != nullptr) {
    result.warnings.emplace_back(
        "this file has Ollama's built-in vision tower, which llama.cpp does not load; it is counted with the "
        "output");
  }
}

void warn_of_ollama(const ModelKeys& keys, const OllamaSizes& sizes, FitResult& result) {
  const Serving& asked = result.serving;
  const auto warn_if = [&](bool condition, const std::string& warning) {
    if (condition) {
      result.warnings.push_back(warning);
    }
  };
  warn_if(asked.flash_attention.value_or(false) && !sizes.has_flash_attention,
          "Ollama turns flash attention off for this model");
  warn_if(asked.cache_type != sizes.cache_type,
          "Ollama keeps an f16 cache: it takes only q8_0 and q4_0, and those only with flash attention");
  warn_if(asked.kv_unified || asked.swa_full,
          "--kv-unified and --swa-full are llama.cpp's options, and have no effect under Ollama");
  warn_if(keys.file().shards > 1, "Ollama reads one file; this is its answer once the shards are merged");
  result.is_cautious = !is_known_architecture(keys) && !keys.is("gptoss mllama qwen25vl");
  warn_if(result.is_cautious,
          fmt::format(
              "the architecture '{}' is unknown, so this is Ollama's cautious estimate, with a full cache "
              "in every block and a compute graph sized from that",
              result.architecture));
}

void fit_ollama(const ModelKeys& keys, const std::optional<Gguf>& projector, FitResult& result) {
  Serving& serving = result.serving;
  const OllamaSizes sizes = ollama_sizes(keys, serving);
  warn_of_ollama(keys, sizes, result);
  serving.flash_attention = sizes.has_flash_attention;
  serving.cache_type = sizes.cache_type;
  serving.margin_bytes = serving.margin_bytes.value_or(ollama_margin_bytes(serving.library));
  std::vector<int64_t> free_bytes(result.gpus.size());
  std::ranges::transform(result.gpus, free_bytes.begin(), &FitGpu::free_bytes);

  const OllamaEstimate estimate =
      ollama_estimate(sizes, serving, projector ? weight_bytes(*projector) : 0, free_bytes);
  result.loads = estimate.gpus;
  result.host = estimate.host;
  result.total_bytes = estimate.total_bytes.value();
  Count cache;
  Count weights;
  for (int64_t block = 0; block < keys.blocks(); ++block) {
    cache += sizes.block_cache_bytes[block];
    weights += sizes.block_weight_bytes[block].value_or(0);
  }
  result.kv_bytes = cache.value();
  result.ollama = {weights.value(), sizes.output_bytes.value(), estimate.full_graph_bytes.value(),
                   estimate.partial_graph_bytes.value()};
}

}  // namespace

FitResult fit_model(const FitRequest& request, const Gguf& file, const std::optional<Gguf>& projector) {
  check_request(request);
  const ModelKeys keys(file);
  if (file.tensors.empty()) {
    throw InputError("{} has no tensors, like a file of a vocabulary alone; name a model's file",
                     file.source);
  }
  FitResult result{.runtime = request.runtime,
                   .serving = request.serving,
                   .model_name = printable(file.text("general.name")),
                   .architecture = printable(keys.architecture()),
                   .model_layers = keys.blocks() + 1,
                   .model_bytes = weight_bytes(file).value(),
                   .trained_context = keys.count("context_length").value_or(0),
                   .gpus = request.gpus};
  warn_of_file(file, result);
  if (projector) {
    warn_of_file(*projector, result);
    if (projector->text("general.architecture") != "clip") {
      result.warnings.push_back(projector->source + " does not look like a projector; check --mmproj");
    }
  }
  if (result.trained_context > 0 && request.serving.context > result.trained_context) {
    result.warnings.push_back(
        fmt::format("the context is longer than the {} tokens that the model was trained for",
                    format_count(result.trained_context)));
  }
  (request.runtime == FitRuntime::ollama ? fit_ollama : fit_llama_cpp)(keys, projector, result);
  for (const DeviceLoad& load : result.loads) {
    result.layers += load.layers;
    result.vram_bytes += load.bytes().value();
  }
  return result;
}

}  // namespace plumbline::inline gguf_fit
