#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace plumbline {

/// Forward-only reading of a file, a pipe or memory, through one small buffer.
class ByteStream {
 public:
  static constexpr int64_t buffer_bytes = 128 * 1024;

  /// The bytes must outlive the stream.
  explicit ByteStream(std::string_view bytes) : waiting_(bytes), size_(std::ssize(bytes)) {}
  /// Throws InputError, as reading may.
  explicit ByteStream(const std::filesystem::path& file);
  ~ByteStream();
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  int64_t position() const { return position_; }
  /// A pipe has none.
  std::optional<int64_t> size() const { return size_; }

  /// The next `count` bytes, at most `buffer_bytes`, or fewer at the end. They last until the next call.
  std::string_view peek(int64_t count) {
    if (std::ssize(waiting_) < count) {
      refill(count);
    }
    return waiting_.substr(0, count);
  }

  /// What can be had without reading.
  std::string_view buffered() const { return waiting_; }

  /// False if the input ends first.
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

}  // namespace plumbline
