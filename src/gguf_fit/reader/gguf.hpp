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

namespace plumbline {

constexpr int64_t most_gguf_header_bytes = int64_t{256} << 20;
constexpr int64_t most_gguf_blocks = 4096;

/// In the format's own order.
enum class GgufType : uint32_t { u8, i8, u16, i16, u32, i32, f32, boolean, string, array, u64, i64, f64 };

/// As much of a metadata value as sizing a model can need. A tokenizer leaves only its length.
struct GgufValue {
  /// Of an array, its elements'.
  GgufType type = GgufType::u32;
  bool is_array = false;
  int64_t length = 1;
  /// Whole numbers and booleans, unless there are more than a model has blocks. A u64 saturates.
  std::vector<int64_t> integers;
  /// The start of a string.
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

  /// Null if there is none.
  const GgufValue* find(std::string_view key) const;
  const GgufTensor* find_tensor(std::string_view name) const;
  /// Empty unless the key holds a string.
  std::string text(std::string_view key) const;
};

/// The first bytes of a file. The name serves messages alone, and is never opened.
struct GgufBytes {
  std::string name;
  std::string bytes;
};

/// The input ends inside its header, and was sound so far: more bytes of the same file may do.
class TruncatedGguf : public InputError {
 public:
  TruncatedGguf(std::string source, int64_t least_bytes, const std::string& message)
      : InputError("{}", message), source_(std::move(source)), least_bytes_(least_bytes) {}

  /// The path, or GgufBytes::name.
  const std::string& source() const { return source_; }
  /// The header is at least this long. It is often much longer, so send several times as much.
  int64_t least_bytes() const { return least_bytes_; }

 private:
  std::string source_;
  int64_t least_bytes_;
};

/// Reads a model's header and none of its weights. `files` is one file, which may be a pipe or any shard with
/// the others beside it, or all the shards. Throws TruncatedGguf, or another InputError.
Gguf read_gguf(const std::vector<std::filesystem::path>& files);

/// The same from memory, with every shard given, in any order. It opens no file.
Gguf parse_gguf(const std::vector<GgufBytes>& shards);

}  // namespace plumbline
