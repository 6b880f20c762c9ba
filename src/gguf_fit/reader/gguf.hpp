#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "gguf_fit/reader/tensor_types.hpp"

namespace plumbline::inline gguf_fit {

constexpr int64_t most_gguf_header_bytes = int64_t{256} << 20;
constexpr int64_t most_gguf_blocks = 4096;

/// The numbers of these types are fixed by the format.
enum class GgufType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// The part of a metadata value that is needed to size a model. Of a tokenizer, only the length is kept.
struct GgufValue {
  /// For an array, this is the type of its elements.
  GgufType type = GgufType::u32;
  bool is_array = false;
  int64_t length = 1;
  /// Integers and booleans. An array longer than `most_gguf_blocks` is not kept, and a u64 saturates.
  std::vector<int64_t> integers;
  /// A long string is cut short.
  std::string text;
};

struct GgufTensor {
  std::string name;
  /// The length of a row comes first.
  std::array<int64_t, 4> shape{1, 1, 1, 1};
  const GgmlType* type = nullptr;
  int64_t bytes = 0;
};

/// The header of one file, or of all the shards of a model.
struct Gguf {
  /// The first file's name, for messages.
  std::string source;
  int64_t version = 3;
  bool is_big_endian = false;
  int64_t shards = 1;
  /// False if a file on disk ends before its last tensor does.
  bool is_whole = true;
  std::map<std::string, GgufValue, std::less<>> metadata;
  std::vector<GgufTensor> tensors;

  /// These return null if there is no such key or tensor.
  const GgufValue* find(std::string_view key) const;
  const GgufTensor* find_tensor(std::string_view name) const;
  /// Empty unless the key holds a string.
  std::string text(std::string_view key) const;
};

/// The first bytes of a file. The name is used only in messages, and is never opened.
struct GgufBytes {
  std::string name;
  std::string bytes;
};

/// Reads a model's header and none of its weights. `files` is one file, which may be a pipe or any shard with
/// the others beside it, or all the shards. Throws InputError.
Gguf read_gguf(const std::vector<std::filesystem::path>& files);

/// Reads headers from memory, and opens no file. Every shard must be given, in any order.
Gguf parse_gguf(const std::vector<GgufBytes>& shards);

}  // namespace plumbline::inline gguf_fit
