#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plumbline::inline gguf_fit {

/// Reads a file, a pipe or memory in order. It exposes its buffer, because skipping a tokenizer's strings
/// through std::istream is several times slower.
class ByteStream {
 public:
  static constexpr int64_t buffer_bytes = 128 * 1024;

  /// The bytes must outlive the stream.
  explicit ByteStream(std::string_view bytes) : waiting_(bytes), size_(std::ssize(bytes)) {}
  /// Throws InputError if the file cannot be opened. Later reads may throw it too.
  explicit ByteStream(const std::filesystem::path& file);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  int64_t position() const { return position_; }
  /// The size of a pipe is unknown.
  std::optional<int64_t> size() const { return size_; }

  /// Returns the next `count` bytes, or fewer at the end, without consuming them. `count` is at most
  /// `buffer_bytes`, and the view is valid until the next call.
  std::string_view peek(int64_t count) {
    if (std::ssize(waiting_) < count) {
      refill(count);
    }
    return waiting_.substr(0, count);
  }

  /// The bytes that are already in the buffer.
  std::string_view buffered() const { return waiting_; }

  /// Returns false if the input ends first.
  bool skip(int64_t count) {
    if (std::ssize(waiting_) < count) {
      return skip_far(count);
    }
    waiting_.remove_prefix(count);
    position_ += count;
    return true;
  }

 private:
  void refill(int64_t count);
  bool skip_far(int64_t count);

  std::string name_;
  int descriptor_ = -1;
  std::string buffer_;
  std::string_view waiting_;
  int64_t position_ = 0;
  std::optional<int64_t> size_;
};

}  // namespace plumbline::inline gguf_fit
