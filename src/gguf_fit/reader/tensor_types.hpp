#pragma once

#include <cstdint>
#include <string_view>

namespace plumbline::inline gguf_fit {

/// ggml retired this id, and Ollama's own gpt-oss files then used it for MXFP4.
constexpr uint32_t ollama_mxfp4_id = 4;

/// One of ggml's encodings, which stores values in blocks of a fixed size.
struct GgmlType {
  uint32_t id = 0;
  /// In lower case, as llama.cpp's options spell it.
  std::string_view name;
  int64_t block_values = 1;
  int64_t block_bytes = 1;

  bool is_quantised() const { return block_values > 1; }
  /// The size of `values` values, rounded down to whole blocks.
  int64_t bytes_of(int64_t values) const;
};

/// These return null for a type that is unknown or retired.
const GgmlType* find_ggml_type(uint32_t id);
const GgmlType* find_ggml_type(std::string_view name);

}  // namespace plumbline::inline gguf_fit
