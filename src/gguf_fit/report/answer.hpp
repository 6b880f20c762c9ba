#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/cli/report.hpp"
#include "core/json/json.hpp"
#include "gguf_fit/placement/serving.hpp"
#include "gguf_fit/reader/gguf.hpp"

namespace plumbline {

enum class FitRuntime { llama_cpp, ollama };

struct FitGpu {
  /// May be empty.
  std::string name;
  int64_t free_bytes = 0;
};

/// Files on disk, or else the first bytes of each, with which no file is opened.
struct GgufInput {
  /// One file, which may be any shard with the others beside it, or all the shards.
  std::vector<std::filesystem::path> files;
  /// Every shard, in any order.
  std::vector<GgufBytes> headers;

  bool empty() const { return files.empty() && headers.empty(); }
};

struct FitRequest {
  GgufInput model;
  /// May be empty.
  GgufInput projector;
  /// In the runtime's order. With none, everything stays on the host.
  std::vector<FitGpu> gpus;
  FitRuntime runtime = FitRuntime::llama_cpp;
  Serving serving;
};

/// The figures of Ollama's log that llama.cpp has no match for.
struct OllamaFigures {
  int64_t block_weight_bytes = 0;
  int64_t output_bytes = 0;
  int64_t full_graph_bytes = 0;
  int64_t partial_graph_bytes = 0;
};

struct FitResult {
  FitRuntime runtime = FitRuntime::llama_cpp;
  /// As the runtime would apply it, with its own choice of flash attention, cache type and margin.
  Serving serving;
  std::string model_name;
  std::string architecture;
  /// The blocks and the output.
  int64_t model_layers = 0;
  int64_t model_bytes = 0;
  /// 0 if the header does not say.
  int64_t trained_context = 0;
  /// The architecture is unknown, so the figures rest on cautious assumptions.
  bool is_cautious = false;

  std::vector<FitGpu> gpus;
  /// One for each GPU.
  std::vector<DeviceLoad> loads;
  DeviceLoad host;
  int64_t layers = 0;
  /// Of the whole model.
  int64_t kv_bytes = 0;
  int64_t vram_bytes = 0;
  int64_t total_bytes = 0;
  int64_t cpu_moe = 0;
  /// The longest at which llama.cpp has everything on the GPUs.
  std::optional<int64_t> max_context;
  std::optional<OllamaFigures> ollama;

  /// What makes the runtime follow this answer: NAME=value, the program with its files, and its options.
  std::vector<std::string> environment;
  std::vector<std::string> program;
  std::vector<std::string> arguments;
  std::vector<std::string> warnings;
};

/// Throws TruncatedGguf where a header goes on past the bytes that were given, and another InputError for a
/// damaged file or an impossible request.
FitResult fit_model(const FitRequest& request);

/// What --json prints.
Json fit_document(const FitResult& result);
/// One line for a shell.
std::string fit_command_line(const FitResult& result);
Report to_report(const FitResult& result);

}  // namespace plumbline
